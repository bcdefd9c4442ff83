//! For each type, how to get at the memory that it keeps. A type is read only once a value of it is met.

use std::rc::Rc;

use foldhash::HashMap;

use crate::layouts::keeping::{self, Keeping};
use crate::layouts::types::{Amount, Route};
use crate::layouts::{rustc, stdlib};
use crate::symbols::types::{Form, Type, TypeId, Types};
use crate::values::plans::Plan;

/// Types that are nested deeper than this are taken to own something.
const MAX_DEPTH: usize = 40;

pub(super) enum Way {
    ByForm(Plan),
    ByLayout(&'static Keeping),
    /// A raw pointer that owns its value: the route to the count of its owners, and the bit that says it is gone.
    RawPointer {
        to: TypeId,
        owners: Option<Route>,
        gone_bit: u64,
    },
    Reference(TypeId),
    DynReference,
    /// An `Arc` of a slice or a `str`.
    CountedSlice(TypeId),
    /// An `Arc` of a struct that ends in a `dyn`, such as a `Mutex<dyn Store>`.
    CountedAroundDyn(TypeId),
}

/// See [`Keeping`] for the fields.
pub(super) struct Shape {
    pub(super) of_type: Rc<Type>,
    pub(super) way: Way,
    pub(super) is_borrower: bool,
    pub(super) is_receiver: bool,
    pub(super) is_sharded: bool,
    pub(super) length: Option<Amount>,
    pub(super) limit: Option<Route>,
    /// The type's members get frames.
    pub(super) has_named_members: bool,
    /// The type gets a frame when it is an item of another collection.
    pub(super) is_named_collection: bool,
}

#[derive(Default)]
pub(super) struct Shapes(HashMap<TypeId, Option<Rc<Shape>>>);

impl Shapes {
    /// `None` if no value of the type keeps any memory.
    pub(super) fn get(&mut self, id: TypeId, types: &mut Types<'_>) -> Option<Rc<Shape>> {
        self.get_at(id, types, 0)
    }

    fn get_at(&mut self, id: TypeId, types: &mut Types<'_>, depth: usize) -> Option<Rc<Shape>> {
        if let Some(known) = self.0.get(&id) {
            return known.clone();
        }
        let shape = Rc::new(Shape::of(types.get(id), types));
        // The shape is stored before it is filled in, as damaged debug information could make a type a part of itself.
        self.0.insert(id, Some(Rc::clone(&shape)));
        let keeps_any = match &shape.way {
            Way::ByForm(Plan::Nothing) | Way::ByLayout(Keeping::Parts([])) => false,
            Way::ByForm(plan @ (Plan::Struct(_) | Plan::Enum | Plan::Array(..))) if depth < MAX_DEPTH => {
                let mut parts = plan.owned_types(&shape.of_type).into_iter();
                parts.any(|part| self.get_at(part, types, depth + 1).is_some())
            }
            _ => true,
        };
        let shape = keeps_any.then_some(shape);
        self.0.insert(id, shape.clone());
        shape
    }
}

impl Shape {
    fn of(of_type: Rc<Type>, types: &mut Types<'_>) -> Self {
        let name = of_type.name.as_str();
        // The bytes of a text or a buffer are no items.
        let has_wide_items =
            |types: &mut Types<'_>| of_type.generics.iter().take(2).any(|it| types.get(*it).size > 1);
        let mut shape = Self {
            way: by_form(&of_type, types),
            is_borrower: false,
            is_receiver: false,
            is_sharded: false,
            length: None,
            limit: None,
            has_named_members: !keeping::is_container(name),
            is_named_collection: keeping::is_named_collection(name) && has_wide_items(types),
            of_type: Rc::clone(&of_type),
        };
        for keeping in Keeping::of(name) {
            match *keeping {
                Keeping::Borrower => shape.is_borrower = true,
                Keeping::Receiver => shape.is_receiver = true,
                Keeping::Sharded => shape.is_sharded = true,
                Keeping::Length(length) => shape.length = Some(length),
                Keeping::Limit(limit) => shape.limit = Some(limit),
                Keeping::OwnedByPointer(_) => {}
                Keeping::TaggedPointer(gone_bit) => {
                    shape.way = raw_pointer(of_type.generics.first().copied(), gone_bit, types);
                }
                _ => shape.way = Way::ByLayout(keeping),
            }
        }
        shape
    }
}

fn by_form(of_type: &Type, types: &mut Types<'_>) -> Way {
    let is_reference = rustc::is_reference(&of_type.name);
    match (Plan::by_form(of_type, types), &of_type.form, of_type.generics.first()) {
        (Plan::Nothing, Form::Pointer(to), _) if is_reference => Way::Reference(*to),
        (Plan::Nothing, Form::Pointer(to), _) => raw_pointer(Some(*to), 0, types),
        (Plan::Struct(_), ..) if is_reference => match of_type.member(rustc::DYN_POINTER[1]) {
            Some(_) => Way::DynReference,
            None => Way::ByForm(Plan::Nothing),
        },
        (Plan::Nothing, _, Some(shared)) if stdlib::COUNTED.has_type(&of_type.name) => {
            match dyn_at_end(*shared, 1, types) {
                Some(_) => Way::CountedAroundDyn(*shared),
                None => Way::CountedSlice(*shared),
            }
        }
        (plan, ..) => Way::ByForm(plan),
    }
}

fn raw_pointer(to: Option<TypeId>, gone_bit: u64, types: &mut Types<'_>) -> Way {
    let owned = to.and_then(|to| {
        Keeping::of(&types.get(to).name).find_map(|keeping| match *keeping {
            Keeping::OwnedByPointer(owners) => Some(Way::RawPointer { to, owners, gone_bit }),
            _ => None,
        })
    });
    owned.unwrap_or(Way::ByForm(Plan::Nothing))
}

/// Where the `dyn` at the end of a struct lies, given its alignment. Debug information has its offset as if that were one.
pub(super) fn dyn_at_end(mut id: TypeId, alignment: u64, types: &mut Types<'_>) -> Option<u64> {
    let mut offset = 0_u64;
    for _ in 0..MAX_DEPTH {
        let of_type = types.get(id);
        if rustc::is_dyn(&of_type.name) {
            return Some(offset);
        }
        let last = of_type.members().last()?;
        (id, offset) = (last.of_type, offset.checked_add(last.offset.checked_next_multiple_of(alignment)?)?);
    }
    None
}
