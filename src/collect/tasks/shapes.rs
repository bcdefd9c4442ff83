//! For each type, the short way to the futures and guards in it. It is worked out once a type, so
//! that a task costs only a visit to the parts that matter.

use std::cell::OnceCell;
use std::rc::Rc;

use super::labels::Source;
use crate::layouts::types::{Layout, Route};
use crate::layouts::{hyper, rustc, sigdump, stdlib, tokio};
use crate::symbols::types::{Form, Type, TypeId, Types};

/// Types are nested no deeper than this, between one coroutine or pointer and the next.
const MAX_DEPTH: usize = 96;

/// What may be found in a type.
#[derive(Clone, Copy, PartialEq, PartialOrd, Ord, Eq)]
pub(super) enum MayContain {
    Nothing,
    PointerOrGuard,
    Future,
}

pub(super) struct Shape {
    pub(super) way: Way,
    pub(super) may_contain: MayContain,
    /// Set if the future polls its parts under labels or in a span.
    pub(super) labels: Option<Source>,
    pub(super) serves_a_request: bool,
    /// Whether it has all the members that `layouts` expects. This is checked when a value of it is first met.
    pub(super) is_recognised: OnceCell<bool>,
    /// What to call it, where it is awaited and nothing more is known. A mere wrapper has no name.
    pub(super) name: Option<Rc<str>>,
}

pub(super) enum Way {
    /// The offsets and types of the members that may contain a future, a pointer or a guard.
    Parts(Vec<(u64, TypeId)>),
    Enum(Rc<Type>),
    Coroutine(Rc<Type>),
    Known(&'static Layout),
    /// A `&mut` or a box: what it points to is this task's alone.
    Pointer(TypeId),
    /// A `&` or an `Arc` of a socket, which other tasks may wait for too.
    SharedSocket,
    /// A pointer to a `dyn Future` or `dyn Stream`, with its table of functions.
    Dynamic,
    Array(TypeId, u64),
    /// A slice or vector of these, and the way to its length.
    Slice(TypeId, Route),
}

#[derive(Default)]
pub(super) struct Shapes(Vec<Option<Rc<Shape>>>);

impl Shapes {
    pub(super) fn get(&mut self, id: TypeId, types: &mut Types<'_>) -> Rc<Shape> {
        self.at_depth(id, types, 0)
    }

    fn at_depth(&mut self, id: TypeId, types: &mut Types<'_>, depth: usize) -> Rc<Shape> {
        if let Some(Some(known)) = self.0.get(id.index()) {
            return Rc::clone(known);
        }
        self.0.resize(self.0.len().max(id.index() + 1), None);
        // This is what a type that contains itself finds.
        let empty = Rc::new(Shape {
            way: Way::Parts(Vec::new()),
            may_contain: MayContain::Nothing,
            labels: None,
            serves_a_request: false,
            is_recognised: OnceCell::new(),
            name: None,
        });
        self.0[id.index()] = Some(Rc::clone(&empty));
        if depth > MAX_DEPTH {
            return empty;
        }
        let of_type = types.get(id);
        let (way, may_contain) = self.way_through(&of_type, types, depth + 1);
        let is_pin = stdlib::PIN.has_type(&of_type.name);
        let is_named = !is_pin
            && !sigdump::ANY.has_type(&of_type.name)
            && !of_type.name.is_empty()
            && matches!(
                way,
                Way::Parts(_)
                    | Way::Enum(_)
                    | Way::Known(Layout::List { waker: None, .. } | Layout::SharedFuture { .. })
            );
        let may_contain =
            if is_pin && may_contain > MayContain::Nothing { MayContain::Future } else { may_contain };
        let (labels, name) = (Source::of(&of_type, types), is_named.then(|| of_type.name.as_str().into()));
        let serves_a_request = hyper::SERVES_A_REQUEST.has_type(&of_type.name);
        let shape =
            Shape { way, may_contain, labels, serves_a_request, is_recognised: OnceCell::new(), name };
        Rc::clone(self.0[id.index()].insert(Rc::new(shape)))
    }

    fn way_through(&mut self, of_type: &Rc<Type>, types: &mut Types<'_>, depth: usize) -> (Way, MayContain) {
        let name = of_type.name.as_str();
        let nothing = (Way::Parts(Vec::new()), MayContain::Nothing);
        if let Some(layout) = Layout::of(name).filter(|layout| layout.is_read_in_every_task()) {
            return (
                Way::Known(layout),
                if layout.is_never_awaited() { MayContain::PointerOrGuard } else { MayContain::Future },
            );
        }
        let is_unique = name.starts_with("&mut ") || stdlib::BOX.has_type(name);
        let mut contents_of = |id: TypeId, types: &mut Types<'_>| self.at_depth(id, types, depth).may_contain;
        let pointee_of =
            |member: &str, types: &mut Types<'_>| match types.get(of_type.member(member)?.of_type).form {
                Form::Pointer(pointee) => Some(pointee),
                _ => None,
            };
        let is_socket = |id: &TypeId, types: &mut Types<'_>| tokio::SOCKETS.has_type(&types.get(*id).name);
        match &of_type.form {
            Form::Pointer(to)
                if is_unique && !matches!(types.get(*to).form, Form::Plain | Form::Union(_)) =>
            {
                (Way::Pointer(*to), MayContain::PointerOrGuard)
            }
            Form::Pointer(to) if name.starts_with('&') && is_socket(to, types) => {
                (Way::SharedSocket, MayContain::PointerOrGuard)
            }
            Form::Plain | Form::Union(_) | Form::Pointer(_) => nothing,
            Form::Array(element, count) => (Way::Array(*element, *count), contents_of(*element, types)),
            Form::Enum { .. } if rustc::is_coroutine(name) => {
                (Way::Coroutine(Rc::clone(of_type)), MayContain::Future)
            }
            Form::Enum { variants, .. } => {
                let contents = variants.iter().map(|variant| contents_of(variant.contents.of_type, types));
                (Way::Enum(Rc::clone(of_type)), contents.max().unwrap_or(MayContain::Nothing))
            }
            Form::Struct(_) if stdlib::ARC.has_type(name) => match of_type.generics.first() {
                Some(shared) if is_socket(shared, types) => (Way::SharedSocket, MayContain::PointerOrGuard),
                _ => nothing,
            },
            Form::Struct(_) if rustc::DYN_POINTER.iter().all(|name| of_type.member(name).is_some()) => {
                let pointee = pointee_of(rustc::DYN_POINTER[0], types);
                let is_polled = pointee.is_some_and(|it| rustc::is_polled_dyn(&types.get(it).name));
                if is_polled { (Way::Dynamic, MayContain::Future) } else { nothing }
            }
            Form::Struct(_) if stdlib::VEC.0.has_type(name) || is_unique => {
                let (element, length) = if is_unique {
                    (pointee_of(rustc::SLICE_POINTER.0, types), rustc::SLICE_POINTER.1)
                } else {
                    (of_type.generics.first().copied(), stdlib::VEC.1)
                };
                match element.filter(|element| contents_of(*element, types) == MayContain::Future) {
                    Some(element) => (Way::Slice(element, length), MayContain::Future),
                    None => nothing,
                }
            }
            Form::Struct(members) => {
                let (mut parts, mut most) = (Vec::new(), MayContain::Nothing);
                for member in members {
                    let may_contain = contents_of(member.of_type, types);
                    most = most.max(may_contain);
                    parts.extend(
                        (may_contain > MayContain::Nothing).then_some((member.offset, member.of_type)),
                    );
                }
                (Way::Parts(parts), most)
            }
        }
    }
}
