//! From a future in memory down to everything that it awaits or holds.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::labels::{Nested, Shared};
use super::leaves::{Setting, Subject, WaitOrGuard};
use super::shapes::{MayContain, Shape, Shapes, Way};
use super::values::{Value, Values};
use crate::layouts::types::Step::{Member, Pointee};
use crate::layouts::types::{Layout, Role, Route};
use crate::layouts::{Path, rustc, tokio};
use crate::model::note::TaskNote;
use crate::model::snapshot::NamedStack;
use crate::model::{Interner, Symbol};
use crate::symbols::types::{Type, TypeId, Variant};

/// One task is followed through no more parts, futures in a list, or nested functions than these.
const MAX_STEPS: usize = 1 << 19;
const MAX_LISTED: u64 = 1 << 15;
const MAX_FRAMES: usize = 256;

/// A chain of awaits, by its number in [`Walker::stack`]. `None` is the empty one.
pub(super) type Chain = Option<u32>;

/// What one future awaits and holds.
#[derive(Default)]
pub(super) struct Walked {
    pub(super) sights: Vec<(Chain, WaitOrGuard)>,
    /// The outermost function that was passed.
    pub(super) function: Option<Rc<str>>,
    pub(super) labels: Shared,
    /// A limit was reached, or the memory did not fit the types.
    pub(super) is_cut: bool,
}

/// A coroutine at one of its awaits.
struct Stop {
    place: u32,
    function: Rc<str>,
    role: Option<Role>,
    awaited: Option<(u64, TypeId)>,
    /// Its other variables that may be or hold guards.
    others: Vec<(u64, TypeId)>,
}

#[derive(Clone, Copy)]
struct Step {
    value: Value,
    /// The index of the frame that it belongs to.
    frame: usize,
    /// If not, it is only a variable, and may be left over from a move. Then no pointer is followed.
    is_awaited: bool,
    /// The task whose waker it is polled with, if that is known.
    task: Option<u64>,
    setting: Setting,
    labels: Nested,
}

struct Frame {
    chain: Chain,
    depth: usize,
    /// It is awaited, and so far nothing below it is known to be.
    is_innermost: bool,
    /// The name of the type that it awaits.
    awaits: Option<Rc<str>>,
}

/// Keeps what it has learnt of types from one task to the next.
pub(super) struct Walker {
    /// What is added to an address in the module's file.
    bias: u64,
    shapes: Shapes,
    stops: HashMap<(TypeId, u64), Rc<Stop>>,
    /// The type behind each table of functions of a `dyn Future`.
    dynamic: HashMap<u64, Option<TypeId>>,
    places: Interner<Arc<Symbol>>,
    chains: Interner<(Chain, u32)>,
    max_chains: usize,
    /// A note for each known type that lacks a member.
    pub(super) unrecognised: BTreeSet<TaskNote>,
    pub(super) oldest_waiter_offset: Option<u64>,
    // The rest is for one walk, and is kept only for its memory.
    steps: Vec<Step>,
    frames: Vec<Frame>,
    visited: HashSet<Value>,
}

impl Walker {
    pub(super) fn new(bias: u64, max_chains: usize) -> Self {
        let (shapes, stops, dynamic, places, chains, unrecognised, steps, frames, visited) =
            Default::default();
        Self {
            bias,
            shapes,
            stops,
            dynamic,
            places,
            chains,
            max_chains,
            unrecognised,
            oldest_waiter_offset: None,
            steps,
            frames,
            visited,
        }
    }

    /// The functions of a chain, the innermost first.
    pub(super) fn stack(&self, chain: Chain) -> NamedStack {
        let link = |chain: Chain| self.chains.values().get(chain? as usize).copied();
        let links = std::iter::successors(link(chain), |(outer, _)| link(*outer));
        NamedStack(links.map(|(_, place)| Arc::clone(&self.places.values()[place as usize])).collect())
    }

    /// `task` is the address of the future's task, if it has one.
    pub(super) fn walk(
        &mut self,
        values: &mut Values<'_, '_, '_>,
        future: Value,
        task: Option<u64>,
    ) -> Walked {
        let mut walked = Walked::default();
        self.frames.push(Frame { chain: None, depth: 0, is_innermost: true, awaits: None });
        self.steps.push(Step {
            value: future,
            frame: 0,
            is_awaited: true,
            task,
            setting: Setting::default(),
            labels: Nested::default(),
        });
        for _ in 0..MAX_STEPS {
            let Some(step) = self.steps.pop() else { break };
            walked.is_cut |= self.take(step, values, &mut walked).is_none() && step.is_awaited;
        }
        walked.is_cut |= !self.steps.is_empty();
        for frame in self.frames.drain(..).filter(|frame| frame.is_innermost) {
            let subject = frame.awaits.map_or(Subject::Unknown, Subject::Other);
            if frame.chain.is_some() || subject != Subject::Unknown {
                walked.sights.push((frame.chain, WaitOrGuard::of(subject)));
            }
        }
        self.steps.clear();
        self.visited.clear();
        // Clearing takes time in step with its room, which one large task must not leave to all others.
        self.visited.shrink_to(64);
        walked
    }

    /// `None` where the walk cannot go on as it should.
    fn take(&mut self, mut step: Step, values: &mut Values<'_, '_, '_>, walked: &mut Walked) -> Option<()> {
        let (value, shape) = (step.value, self.shapes.get(step.value.of_type, values.types));
        let is_recognised = *shape.is_recognised.get_or_init(|| self.recognises(&shape, value, values));
        let frame = &mut self.frames[step.frame];
        if step.is_awaited && frame.awaits.is_none() {
            frame.awaits = if is_recognised {
                shape.name.clone()
            } else {
                Some(values.types.get(value.of_type).name.as_str().into())
            };
        }
        if let Some(source) = shape.labels.filter(|_| step.is_awaited) {
            step.labels = walked.labels.enter(step.labels, source.read(value, values));
        }
        if shape.may_contain == MayContain::Nothing || !is_recognised && matches!(shape.way, Way::Known(_)) {
            return Some(());
        }
        let to = |value: Value| Step { value, ..step };
        match &shape.way {
            Way::Parts(parts) => {
                self.steps.extend(parts.iter().rev().map(|(offset, id)| to(value.part(*offset, *id))))
            }
            Way::Enum(of_type) => {
                let contents = &values.variant(value.address, of_type)?.contents;
                self.steps.push(to(value.part(contents.offset, contents.of_type)));
            }
            Way::Array(element, count) => self.push_all(to(value.part(0, *element)), *count, values)?,
            Way::Coroutine(of_type) if self.visited.insert(value) => {
                self.enter(step, of_type, values, walked)?
            }
            Way::Known(Layout::List { waker, first, next, future }) if step.is_awaited => {
                if waker.is_none_or(|waker| values.waker(value, waker).is_some()) {
                    let first = values.reach(value, first);
                    self.push_list(Step { task: None, ..step }, first, [next, future], values)?;
                }
            }
            Way::Known(layout)
                if step.is_awaited || matches!(layout, Layout::Guard { .. } | Layout::Acquire { .. }) =>
            {
                let sight =
                    self.visited.insert(value).then(|| values.look_at(layout, value, step.setting)).flatten();
                if let Some(sight) = sight.filter(|sight| step.is_awaited || sight.is_held) {
                    frame.is_innermost &= sight.is_held;
                    walked.sights.push((frame.chain, sight));
                }
            }
            _ if !step.is_awaited || !self.visited.insert(value) => {}
            Way::Pointer(of_type) => {
                self.steps.push(to(Value { address: values.memory.word(value.address)?, of_type: *of_type }))
            }
            Way::SharedSocket => {
                let setting = Setting { required_waker: step.task, ..step.setting };
                self.steps.push(Step { setting, ..to(values.reach(value, &[Pointee])?) });
            }
            Way::Dynamic => {
                let [address, table] = rustc::DYN_POINTER.map(|name| values.number(value, &[Member(name)]));
                let of_type = self.dynamic_type(table?, values)?;
                self.steps.push(to(Value { address: address?, of_type }));
            }
            Way::Slice(element, length) => {
                let (count, (start, _)) = (values.number(value, length)?, values.pointer(value)?);
                self.push_all(
                    to(Value { address: values.memory.word(start)?, of_type: *element }),
                    count,
                    values,
                )?;
            }
            Way::Coroutine(_) | Way::Known(_) => {}
        }
        Some(())
    }

    /// Checks all the routes that `layouts` has for a type, and notes those that lead nowhere.
    fn recognises(&mut self, shape: &Shape, value: Value, values: &mut Values<'_, '_, '_>) -> bool {
        let routes = match shape.way {
            Way::Known(layout) => layout.routes(),
            Way::Slice(_, length) => vec![length.to_vec()],
            Way::SharedSocket => vec![vec![Pointee]],
            _ => Vec::new(),
        };
        if let Way::Known(Layout::Acquire { semaphore, .. }) = shape.way {
            let oldest_waiter = values.check(value.of_type, &[semaphore, tokio::OLDEST_WAITER].concat());
            self.oldest_waiter_offset = oldest_waiter.ok().map(|pointer| pointer.address);
        }
        let labels = shape.labels.map(|source| source.place(value));
        let mut is_recognised = true;
        for (start, route) in routes.iter().map(|route| (value, &route[..])).chain(labels) {
            if let Err(member) = values.check(start.of_type, route) {
                self.note_lack(&values.types.get(start.of_type).name, member);
                is_recognised = false;
            }
        }
        is_recognised
    }

    fn note_lack(&mut self, name: &str, member: &str) {
        self.unrecognised
            .insert(TaskNote::NotRecognised { name: name.to_owned(), member: member.to_owned() });
    }

    fn push_all(&mut self, first: Step, count: u64, values: &mut Values<'_, '_, '_>) -> Option<()> {
        let Value { of_type, .. } = first.value;
        let (size, taken) = (values.types.get(of_type).size, count.min(self.room()));
        self.steps.extend(
            (0..taken)
                .rev()
                .map(|index| Step { value: first.value.part(index.wrapping_mul(size), of_type), ..first }),
        );
        (taken == count).then_some(())
    }

    /// Takes the future of each entry of a linked list.
    fn push_list(
        &mut self,
        step: Step,
        mut entry: Option<Value>,
        [next, future]: [Route; 2],
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        while let Some(current) = entry {
            (self.room() > 0 && self.visited.insert(current)).then_some(())?;
            self.steps.push(Step { value: values.reach(current, future)?, ..step });
            entry = values.reach(current, next);
        }
        Some(())
    }

    fn room(&self) -> u64 {
        MAX_LISTED.saturating_sub(self.steps.len() as u64)
    }

    /// The type of the future that has this table of functions.
    fn dynamic_type(&mut self, table: u64, values: &mut Values<'_, '_, '_>) -> Option<TypeId> {
        if let Some(known) = self.dynamic.get(&table) {
            return *known;
        }
        let [drop, size, poll] =
            rustc::DYN_TABLE.map(|offset| values.memory.word(table.wrapping_add(offset)));
        let types = &mut *values.types;
        let polled = types
            .function_at(poll?.wrapping_sub(self.bias))?
            .first_parameter
            .and_then(|pin| values.pointer(Value { address: 0, of_type: pin }).map(|(_, future)| future));
        let types = &mut *values.types;
        let found = polled.filter(|future| Some(types.get(*future).size) == size).or_else(|| {
            let dropped = *types.function_at(drop?.wrapping_sub(self.bias))?.generics.first()?;
            (Some(types.get(dropped).size) == size).then_some(dropped)
        });
        self.dynamic.insert(table, found);
        found
    }

    fn enter(
        &mut self,
        step: Step,
        of_type: &Type,
        values: &mut Values<'_, '_, '_>,
        walked: &mut Walked,
    ) -> Option<()> {
        let variant = values.variant(step.value.address, of_type)?;
        let tag = variant.chosen_by?;
        // Only a task's own future is worth a line before it has started.
        if tag < rustc::FIRST_AWAIT && (tag != 0 || step.frame != 0 || self.frames[0].awaits.is_some()) {
            return Some(());
        }
        let stop = match self.stops.get(&(step.value.of_type, tag)) {
            Some(stop) => Rc::clone(stop),
            None => {
                let stop = Rc::new(self.stop_at(step.value.of_type, of_type, variant, values));
                Rc::clone(self.stops.entry((step.value.of_type, tag)).or_insert(stop))
            }
        };
        let outer = &mut self.frames[step.frame];
        let link = (outer.chain, stop.place);
        let has_room = outer.depth < MAX_FRAMES && self.chains.values().len() < self.max_chains;
        let chain = Some(self.chains.find(&link).or_else(|| has_room.then(|| self.chains.add(&link)))?);
        outer.is_innermost &= !step.is_awaited;
        let depth = outer.depth + 1;
        self.frames.push(Frame { chain, depth, is_innermost: step.is_awaited, awaits: None });
        walked.function.get_or_insert_with(|| Rc::clone(&stop.function));

        let mut setting = Setting { role: stop.role, ..step.setting };
        if stop.role.is_some_and(|role| role.kind == crate::model::Primitive::Watch) {
            let variables = step.value.part(0, variant.contents.of_type);
            let has_channel = values.types.get(variables.of_type).member(tokio::WATCHED).is_some();
            setting.channel = has_channel
                .then(|| values.reach(variables, &[Member(tokio::WATCHED), Pointee]))
                .flatten()
                .map(|shared| shared.address);
        }
        let inner = |(offset, id): &(u64, TypeId), is_awaited: bool| Step {
            value: step.value.part(*offset, *id),
            frame: self.frames.len() - 1,
            is_awaited,
            setting,
            ..step
        };
        // The last comes off first, so a future that is both awaited and a variable counts as awaited.
        self.steps.extend(stop.others.iter().map(|part| inner(part, false)));
        self.steps.extend(stop.awaited.iter().map(|part| inner(part, step.is_awaited)));
        Some(())
    }

    fn stop_at(
        &mut self,
        id: TypeId,
        of_type: &Type,
        variant: &Variant,
        values: &mut Values<'_, '_, '_>,
    ) -> Stop {
        let place = values.types.await_place(id, variant);
        let (mut awaited, mut others) = (None, Vec::new());
        for member in values.types.get(variant.contents.of_type).members() {
            if &*member.name == rustc::AWAITED {
                awaited = Some((member.offset, member.of_type));
            } else if self.shapes.get(member.of_type, values.types).may_contain > MayContain::Nothing {
                others.push((member.offset, member.of_type));
            }
        }
        if awaited.is_none() && variant.chosen_by >= Some(rustc::FIRST_AWAIT) {
            self.note_lack(&place.function, rustc::AWAITED);
        }
        let function = place.function.as_str().into();
        Stop {
            place: self.places.add(&Arc::new(place)),
            function,
            role: tokio::role_in(&Path::of(&of_type.name)),
            awaited,
            others,
        }
    }
}
