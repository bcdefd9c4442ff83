//! For each type, how to get at what it owns, and whether that can lead to anything of interest.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use foldhash::HashMap;

use crate::layouts::collections::Collection;
use crate::layouts::types::{Layout, Route};
use crate::layouts::{owners, rustc, stdlib};
use crate::symbols::types::{Form, Type, TypeId, Types};

/// A value at which a walk stops, since `layouts` knows what it means.
#[derive(Clone, Copy)]
pub(crate) enum Known {
    Layout(&'static Layout),
    /// The part of a lock or pool whose address its waiters know it by.
    Lock,
    /// An open descriptor that a runtime watches: the routes to its number, and to its part that is a [`Layout::Socket`].
    Descriptor(Route, Route),
}

#[derive(Clone)]
pub(super) enum Plan {
    Nothing,
    Known(Known),
    /// A struct, and whether its members are worth naming. They are not if it is a library's wrapper.
    Struct(bool),
    Enum,
    Coroutine,
    Array(TypeId, u64),
    Boxed(TypeId),
    BoxedSlice(TypeId),
    BoxedDyn,
    /// An `Arc` or `Rc`.
    Counted(TypeId),
    CountedDyn,
    Collection(&'static Collection),
}

impl Plan {
    fn of(of_type: &Type, types: &mut Types<'_>) -> Self {
        let name = of_type.name.as_str();
        let known = Layout::of(name).map(Known::Layout).or(owners::is_lock(name).then_some(Known::Lock));
        if let Some(known) =
            known.or_else(|| owners::descriptor(name).map(|(fd, socket)| Known::Descriptor(fd, socket)))
        {
            return Self::Known(known);
        } else if owners::is_runtimes_own(name) {
            return Self::Nothing;
        }
        Self::by_form(of_type, types)
    }

    /// The plan for a type that has no meaning beyond what it owns.
    pub(super) fn by_form(of_type: &Type, types: &mut Types<'_>) -> Self {
        let name = of_type.name.as_str();
        if let Some(collection) = Collection::of(name) {
            return Self::Collection(collection);
        }
        let is_box = stdlib::BOX.has_type(name);
        match &of_type.form {
            Form::Pointer(to) if is_box => Self::Boxed(*to),
            Form::Plain | Form::Union(_) | Form::Pointer(_) => Self::Nothing,
            Form::Array(element, count) => Self::Array(*element, *count),
            Form::Enum { .. } if rustc::is_coroutine(name) => Self::Coroutine,
            Form::Enum { .. } => Self::Enum,
            Form::Struct(_) if is_box => {
                match of_type.member(rustc::SLICE_POINTER.0).map(|it| types.get(it.of_type)) {
                    Some(pointer) => match pointer.form {
                        Form::Pointer(element) => Self::BoxedSlice(element),
                        _ => Self::Nothing,
                    },
                    None => Self::BoxedDyn,
                }
            }
            Form::Struct(_) if stdlib::COUNTED.has_type(name) => match of_type.generics.first() {
                Some(shared) if rustc::is_dyn(&types.get(*shared).name) => Self::CountedDyn,
                // A slice is described as its first item, and its pointer has two words.
                Some(shared) if of_type.size == 8 => Self::Counted(*shared),
                _ => Self::Nothing,
            },
            Form::Struct(_) => Self::Struct(!owners::is_plumbing(name)),
        }
    }

    /// The types that a value with this plan can own directly.
    pub(super) fn owned_types(&self, of_type: &Type) -> Vec<TypeId> {
        match (self, &of_type.form) {
            (Self::Struct(_), Form::Struct(members)) => members.iter().map(|member| member.of_type).collect(),
            (Self::Enum | Self::Coroutine, Form::Enum { variants, .. }) => {
                variants.iter().map(|variant| variant.contents.of_type).collect()
            }
            (Self::Array(one, _) | Self::Boxed(one) | Self::BoxedSlice(one) | Self::Counted(one), _) => {
                vec![*one]
            }
            (Self::Collection(collection), _) => {
                of_type.generics.iter().take(collection.item_types()).copied().collect()
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Default)]
pub(super) struct Plans(HashMap<TypeId, Option<(Plan, Rc<Type>)>>);

impl Plans {
    /// `None` if no value of the type can own anything that is [`Known`]. So a map of plain data is never read.
    pub(super) fn get(&mut self, id: TypeId, types: &mut Types<'_>) -> Option<(Plan, Rc<Type>)> {
        if !self.0.contains_key(&id) {
            self.add(id, types);
        }
        self.0.get(&id)?.clone()
    }

    pub(super) fn may_lead_somewhere(&self, id: TypeId) -> bool {
        self.0.get(&id).is_none_or(Option::is_some)
    }

    /// Types can own themselves, so all that `root` leads to are read before any is judged.
    fn add(&mut self, root: TypeId, types: &mut Types<'_>) {
        let (mut new, mut owners) = (HashMap::default(), HashMap::<TypeId, Vec<TypeId>>::default());
        let (mut unread, mut of_interest) = (vec![root], Vec::new());
        while let Some(id) = unread.pop() {
            if let Some(judged) = self.0.get(&id) {
                of_interest.extend(judged.is_some().then_some(id));
            } else if let Entry::Vacant(place) = new.entry(id) {
                let of_type = types.get(id);
                let plan = Plan::of(&of_type, types);
                of_interest
                    .extend(matches!(plan, Plan::Known(_) | Plan::BoxedDyn | Plan::CountedDyn).then_some(id));
                for owned in plan.owned_types(&of_type) {
                    owners.entry(owned).or_default().push(id);
                    unread.push(owned);
                }
                place.insert((plan, of_type));
            }
        }
        while let Some(id) = of_interest.pop() {
            self.0.extend(new.remove(&id).map(|plan| (id, Some(plan))));
            of_interest.extend(owners.remove(&id).unwrap_or_default());
        }
        self.0.extend(new.into_keys().map(|id| (id, None)));
    }
}
