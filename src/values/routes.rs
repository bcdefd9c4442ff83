//! Finding the parts of a value in memory, by its type and the routes of `layouts`.

use std::rc::Rc;

use super::memory::Memory;
use crate::layouts::types::{Amount, Route, Step, When};
use crate::layouts::{rustc, stdlib};
use crate::symbols::types::{Form, Location, Sought, Type, TypeId, Types, Variant};
use crate::target::RegionKind;

/// A place in memory, and the type of what lies there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub(crate) address: u64,
    pub(crate) of_type: TypeId,
}

impl Value {
    pub(crate) fn part(self, offset: u64, of_type: TypeId) -> Self {
        Self { address: self.address.wrapping_add(offset), of_type }
    }
}

/// What a route is followed through.
#[derive(Clone, Copy, PartialEq)]
enum Through {
    Memory,
    /// Nothing is read, and every variant of an enum is searched.
    Types,
}

pub(crate) struct Values<'v, 'm, 't> {
    pub(crate) memory: &'v mut Memory<'m>,
    pub(crate) types: &'v mut Types<'t>,
}

impl Values<'_, '_, '_> {
    /// The variant that an enum at `address` has. `None` if its tag cannot be read, or fits none.
    pub(crate) fn variant<'a>(&mut self, address: u64, of_type: &'a Type) -> Option<&'a Variant> {
        let Form::Enum { tag, variants } = &of_type.form else { return None };
        let Some((offset, size)) = *tag else { return variants.first().filter(|_| variants.len() == 1) };
        let tag = self.memory.number(address.wrapping_add(offset), size)?;
        let is_chosen = |variant: &&Variant| {
            variant.chosen_by.is_some_and(|by| (by ^ tag).trailing_zeros() as u64 >= 8 * size)
        };
        variants
            .iter()
            .find(is_chosen)
            .or_else(|| variants.iter().find(|variant| variant.chosen_by.is_none()))
    }

    /// `None` where the route meets a null pointer, or an enum that has another variant just now.
    pub(crate) fn reach(&mut self, value: Value, route: &[Step]) -> Option<Value> {
        self.follow(value, route, Through::Memory).ok()
    }

    /// Where the route leads in any value of this type, with the offset as its address. An error has what
    /// the type lacks.
    pub(crate) fn check(&mut self, of_type: TypeId, route: &[Step]) -> Result<Value, &'static str> {
        self.follow(Value { address: 0, of_type }, route, Through::Types).map_err(Step::sought)
    }

    /// The number at the end of a route, which may be atomic or wrapped otherwise.
    pub(crate) fn number(&mut self, value: Value, route: &[Step]) -> Option<u64> {
        let number = self.reach(value, route)?;
        self.memory.number(number.address, self.types.get(number.of_type).size)
    }

    /// If there is a waker at the end of the route, whom that would wake. A future that has one has been polled.
    pub(crate) fn waker(&mut self, value: Value, route: Route) -> Option<u64> {
        let (waker, [table, woken]) = (self.reach(value, route)?, stdlib::WAKER);
        // A waker's table of functions is a constant, so it must lie in a mapped file.
        self.number(waker, table).filter(|table| self.memory.kind_at(*table) == Some(RegionKind::File))?;
        self.number(waker, woken)
    }

    pub(crate) fn is_so(&mut self, value: Value, when: When) -> bool {
        match when {
            When::Never => false,
            When::Always => true,
            When::HasWaker(route) => self.waker(value, route).is_some(),
            When::Reaches(route) => self.reach(value, route).is_some(),
            When::BitsAre(route, mask, bits) => self.number(value, route).is_some_and(|it| it & mask == bits),
            When::BitsAreNot(route, mask, bits) => {
                self.number(value, route).is_some_and(|it| it & mask != bits)
            }
        }
    }

    pub(crate) fn amount(&mut self, value: Value, amount: Amount) -> Option<u64> {
        match amount {
            Amount::Unknown => None,
            Amount::Is(number) => Some(number),
            Amount::At(route) => self.number(value, route),
            Amount::InBits(route, mask) => Some(self.number(value, route)? & mask),
            Amount::Between(from, to) => self.number(value, to)?.checked_sub(self.number(value, from)?),
        }
    }

    /// How many members of a coroutine's variant are its variables. The arguments of an `async` function follow them,
    /// but it has moved those into variables as it began.
    pub(crate) fn count_of_variables(&mut self, coroutine: &Type, variant: &Variant) -> usize {
        let mut members = |variant: &Variant| self.types.get(variant.contents.of_type).members().len();
        let has_moved_them = variant.chosen_by != Some(0) && rustc::is_async_fn(&coroutine.name);
        let arguments = coroutine.variants().first().filter(|_| has_moved_them).map_or(0, &mut members);
        members(variant).saturating_sub(arguments)
    }

    /// Whether an `async` function or block has moved or dropped one of its `variables`, as far as it keeps track.
    /// The variable's bytes stay where they were, and nothing tells which one it is.
    pub(crate) fn has_moved_one(&mut self, variables: Value) -> bool {
        let of_type = self.types.get(variables.of_type);
        of_type.members().iter().any(|member| {
            rustc::is_drop_flag(&member.name, &self.types.get(member.of_type).name)
                && self.memory.number(variables.address.wrapping_add(member.offset), 1) == Some(0)
        })
    }

    /// How many of the pointers in `value` itself are sound: they lead to mapped memory, or are the alignment that
    /// an empty collection has in their place. Stray bytes that are read as a type have few.
    pub(crate) fn count_of_sound_pointers(&mut self, value: Value) -> usize {
        const MOST_PARTS: usize = 4096;
        const LARGEST_ALIGNMENT: u64 = 128;
        let (mut count, mut parts) = (0, vec![value]);
        for _ in 0..MOST_PARTS {
            let Some(part) = parts.pop() else { break };
            let of_type = self.types.get(part.of_type);
            if let (Form::Pointer(_), Some(word)) = (&of_type.form, self.memory.word(part.address)) {
                let is_of_empty = word.is_power_of_two() && word <= LARGEST_ALIGNMENT;
                count += usize::from(is_of_empty || self.memory.kind_at(word).is_some());
            }
            let contents = self.variant(part.address, &of_type).map(|variant| &variant.contents);
            let members = of_type.members().iter().chain(contents);
            parts.extend(members.map(|member| part.part(member.offset, member.of_type)));
        }
        count
    }

    /// A thread's variable. For a pointer that is stored nowhere, what it points to.
    pub(crate) fn at(&mut self, location: Location, of_type: TypeId) -> Option<Value> {
        Some(match location {
            Location::At(address) => Value { address, of_type },
            Location::PointsTo(address) => {
                Value { address, of_type: self.pointer(Value { address: 0, of_type })?.1 }
            }
        })
    }

    /// The address of the first pointer in `value`, and the type that it points to.
    pub(crate) fn pointer(&mut self, value: Value) -> Option<(u64, TypeId)> {
        self.first_pointer(value, Through::Memory)
    }

    fn first_pointer(&mut self, value: Value, through: Through) -> Option<(u64, TypeId)> {
        let pointer = self.search(value, through, Sought::Pointer)?;
        let Form::Pointer(pointee) = self.types.get(pointer.of_type).form else { return None };
        Some((pointer.address, pointee))
    }

    /// An error has the step that leads nowhere.
    fn follow(&mut self, value: Value, route: &[Step], through: Through) -> Result<Value, Step> {
        route.iter().try_fold(value, |value, step| self.take(value, *step, through).ok_or(*step))
    }

    fn take(&mut self, value: Value, step: Step, through: Through) -> Option<Value> {
        match step {
            Step::Member(name) => self.search(value, through, Sought::Member(name)),
            Step::OfType(names) => self.search(value, through, Sought::OfType(names)),
            Step::Variant(name) => {
                let of_type = self.types.get(value.of_type);
                let mut variants = self.variants(value, &of_type, through).iter().map(|it| &it.contents);
                variants.find(|it| &*it.name == name).map(|it| value.part(it.offset, it.of_type))
            }
            Step::Pointee => {
                let (pointer, of_type) = self.first_pointer(value, through)?;
                let address = match through {
                    Through::Memory => self.memory.word(pointer).filter(|address| *address != 0)?,
                    Through::Types => 0,
                };
                let (counted, past_counts) = stdlib::ARC_INNER;
                let route = if counted.has_type(&self.types.get(of_type).name) { past_counts } else { &[] };
                self.follow(Value { address, of_type }, route, through).ok()
            }
            Step::AnyOf(routes) => routes.iter().find_map(|route| self.follow(value, route, through).ok()),
        }
    }

    fn variants<'a>(&mut self, value: Value, of_type: &'a Type, through: Through) -> &'a [Variant] {
        match &of_type.form {
            Form::Enum { variants, .. } if through == Through::Types => variants,
            _ => self.variant(value.address, of_type).map_or(&[], std::slice::from_ref),
        }
    }

    /// The value itself or its first part that is what is sought.
    fn search(&mut self, value: Value, through: Through, sought: Sought) -> Option<Value> {
        let places = self.types.search(value.of_type, sought);
        let mut has_variant = |(offset, of_enum, index): &(u64, Rc<Type>, usize)| {
            let Form::Enum { variants, .. } = &of_enum.form else { return false };
            let active = self.variant(value.address.wrapping_add(*offset), of_enum);
            active.zip(variants.get(*index)).is_some_and(|(active, wanted)| std::ptr::eq(active, wanted))
        };
        let place = places
            .iter()
            .find(|place| through == Through::Types || place.variants.iter().all(&mut has_variant))?;
        Some(value.part(place.offset, place.of_type))
    }
}
