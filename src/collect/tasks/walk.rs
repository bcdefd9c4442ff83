//! Walks from a future in memory down to everything that it awaits or holds.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::labels::{Nested, Shared};
use super::leaves::{Setting, Subject, WaitOrGuard};
use super::shapes::{MayContain, Shape, Shapes, Way};
use crate::layouts::types::Step::{Member, Pointee};
use crate::layouts::types::{Layout, Role, Route, role_in};
use crate::layouts::{Path, futures, rustc, tokio};
use crate::model::note::TaskNote;
use crate::model::snapshot::NamedStack;
use crate::model::{Interner, Symbol};
use crate::symbols::types::{Type, TypeId, Variant};
use crate::values::{Value, Values};

/// One task is followed through no more parts, futures in a list, or nested functions than these.
const MAX_STEPS: usize = 1 << 19;
const MAX_LISTED: u64 = 1 << 15;
const MAX_FRAMES: usize = 256;

/// A chain of awaits, by its number in [`Walker::stack`]. `None` is the empty one.
pub(super) type Chain = Option<u32>;

/// What one future awaits and holds.
#[derive(Default)]
pub(super) struct Walked {
    pub(super) waits_and_guards: Vec<(Chain, WaitOrGuard)>,
    /// The outermost function that was passed.
    pub(super) function: Option<Rc<str>>,
    pub(super) labels: Shared,
    /// The future that the walk began at.
    pub(super) root: Option<Value>,
    /// A limit was reached, or the memory did not fit the types.
    pub(super) is_cut: bool,
}

impl Walked {
    /// Whether each of its waits is in a future of an unknown kind, and none is `pending()`.
    pub(super) fn ends_in_futures_that_should_wake(&self) -> bool {
        let mut waits =
            self.waits_and_guards.iter().filter(|(_, wait_or_guard)| !wait_or_guard.is_held).peekable();
        let should_wake =
            |subject: &Subject| matches!(subject, Subject::Other(name) if !futures::PENDING.has_type(name));
        !self.is_cut
            && waits.peek().is_some()
            && waits.all(|(_, wait_or_guard)| should_wake(&wait_or_guard.subject))
    }
}

/// A coroutine at one of its awaits.
struct Stop {
    place: u32,
    function: Rc<str>,
    role: Option<Role>,
    awaited: Option<(u64, TypeId)>,
    /// The future's other variables, which may be guards or contain some.
    others: Vec<(u64, TypeId)>,
}

#[derive(Clone, Copy)]
struct Step {
    value: Value,
    /// The index of the frame that it belongs to.
    frame: usize,
    /// The task whose waker it is polled with, if that is known.
    task: Option<u64>,
    setting: Setting,
    labels: Nested,
}

/// A coroutine, by its address and its size. Its type has another id in each unit of the debug information.
pub(super) type FrameId = (u64, u64);

#[derive(Default)]
struct Frame {
    id: FrameId,
    /// The index of the frame round it.
    outer: usize,
    is_awaited: bool,
    is_in_request: bool,
    /// The address of the byte that tells at which await it is.
    tag_at: Option<u64>,
    has_moved_a_variable: bool,
    chain: Chain,
    depth: usize,
    /// This future is awaited, and so far no future below it is known to be.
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
    // The rest is for the latest walk.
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
        let mut walked = Walked { root: Some(future), ..Walked::default() };
        self.frames.clear();
        self.frames.push(Frame { is_innermost: true, is_awaited: true, ..Frame::default() });
        self.steps.push(Step {
            value: future,
            frame: 0,
            task,
            setting: Setting { is_awaited: true, ..Setting::default() },
            labels: Nested::default(),
        });
        for _ in 0..MAX_STEPS {
            let Some(step) = self.steps.pop() else { break };
            walked.is_cut |= self.take(step, values, &mut walked).is_none() && step.setting.is_awaited;
        }
        walked.is_cut |= !self.steps.is_empty();
        for (index, frame) in self.frames.iter_mut().enumerate().filter(|(_, frame)| frame.is_innermost) {
            let subject = frame.awaits.take().map_or(Subject::Unknown, Subject::Other);
            if frame.chain.is_some() || subject != Subject::Unknown {
                walked.waits_and_guards.push((
                    frame.chain,
                    WaitOrGuard {
                        frame: index,
                        is_in_request: frame.is_in_request,
                        ..WaitOrGuard::of(subject)
                    },
                ));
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
        step.setting.is_in_request |= shape.serves_a_request;
        let frame = &mut self.frames[step.frame];
        if step.setting.is_awaited && frame.awaits.is_none() {
            frame.awaits = if is_recognised {
                shape.name.clone()
            } else {
                Some(values.types.get(value.of_type).name.as_str().into())
            };
        }
        if let Some(source) = shape.labels.filter(|_| step.setting.is_awaited) {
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
            Way::Known(Layout::List { waker, first, next, future }) if step.setting.is_awaited => {
                if waker.is_none_or(|waker| values.waker(value, waker).is_some()) {
                    let first = values.reach(value, first);
                    self.push_list(Step { task: None, ..step }, first, [next, future], values)?;
                }
            }
            Way::Known(Layout::SharedFuture { is_awaited, future }) => {
                let is_awaited = step.setting.is_awaited && values.is_so(value, *is_awaited);
                let future = values.reach(value, future).filter(|_| is_awaited);
                self.steps.extend(future.map(|value| Step { value, task: None, ..step }));
            }
            Way::Known(layout) if step.setting.is_awaited || layout.can_hold() => {
                let wait_or_guard =
                    self.visited.insert(value).then(|| values.look_at(layout, value, step.setting)).flatten();
                if let Some(wait_or_guard) =
                    wait_or_guard.filter(|wait_or_guard| step.setting.is_awaited || wait_or_guard.is_held)
                {
                    frame.is_innermost &= wait_or_guard.is_held;
                    let is_doubtful = frame.has_moved_a_variable && !step.setting.is_awaited;
                    walked
                        .waits_and_guards
                        .push((frame.chain, WaitOrGuard { frame: step.frame, is_doubtful, ..wait_or_guard }));
                }
            }
            _ if !step.setting.is_awaited || !self.visited.insert(value) => {}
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

    /// Checks all the routes that `layouts` has for a type, and notes the routes that lead nowhere.
    fn recognises(&mut self, shape: &Shape, value: Value, values: &mut Values<'_, '_, '_>) -> bool {
        let routes = match shape.way {
            Way::Known(layout) => layout.routes(),
            Way::Slice(_, length) => vec![length.to_vec()],
            Way::SharedSocket => vec![vec![Pointee]],
            _ => Vec::new(),
        };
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

    pub(super) fn note_lack(&mut self, name: &str, member: &str) {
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
        let [_, size, poll] = rustc::DYN_TABLE.map(|offset| values.memory.word(table.wrapping_add(offset)));
        let types = &mut *values.types;
        let polled = types
            .function_at(poll?.wrapping_sub(self.bias))?
            .first_parameter
            .and_then(|pin| values.pointer(Value { address: 0, of_type: pin }).map(|(_, future)| future));
        let types = &mut *values.types;
        let found = polled.filter(|future| Some(types.get(*future).size) == size);
        let found = found.or_else(|| values.dropped_by(table, self.bias));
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
        let stop = self.stop(step.value.of_type, of_type, variant, values);
        let (outer_chain, depth) = (self.frames[step.frame].chain, self.frames[step.frame].depth + 1);
        let chain = Some(self.link(outer_chain, stop.place).filter(|_| depth <= MAX_FRAMES)?);
        let (is_awaited, variables) = (step.setting.is_awaited, step.value.part(0, variant.contents.of_type));
        self.frames[step.frame].is_innermost &= !is_awaited;
        self.frames.push(Frame {
            id: (step.value.address, of_type.size),
            outer: step.frame,
            is_awaited,
            is_in_request: step.setting.is_in_request,
            tag_at: of_type.tag().map(|(offset, _)| step.value.address.wrapping_add(offset)),
            has_moved_a_variable: !stop.others.is_empty() && values.has_moved_one(variables),
            chain,
            depth,
            is_innermost: is_awaited,
            awaits: None,
        });
        walked.function.get_or_insert_with(|| Rc::clone(&stop.function));

        // A pool's function calls a function of the semaphore that the pool is built on.
        let of_pool = step.setting.role.filter(|role| role.kind.is_pool() && stop.role.is_some());
        let mut setting = Setting { role: of_pool.or(stop.role), ..step.setting };
        if let Some((variable, route)) = stop.role.and_then(|role| tokio::channel_in(role.kind)) {
            let variable = values
                .types
                .get(variables.of_type)
                .member(variable)
                .map(|it| variables.part(it.offset, it.of_type));
            setting.channel = variable.and_then(|variable| values.reach(variable, route));
        }
        let inner = |(offset, id): &(u64, TypeId), is_awaited: bool| Step {
            value: step.value.part(*offset, *id),
            frame: self.frames.len() - 1,
            setting: Setting { is_awaited, ..setting },
            ..step
        };
        // The last comes off first, so a future that is both awaited and a variable counts as awaited.
        self.steps.extend(stop.others.iter().map(|part| inner(part, false)));
        self.steps.extend(stop.awaited.iter().map(|part| inner(part, step.setting.is_awaited)));
        Some(())
    }

    /// The chain with one more await inside it. `None` if there is no room for it.
    fn link(&mut self, outer: Chain, place: u32) -> Option<u32> {
        let has_room = self.chains.values().len() < self.max_chains;
        self.chains.find(&(outer, place)).or_else(|| has_room.then(|| self.chains.add(&(outer, place))))
    }

    /// The chain of these coroutines, of which the outermost comes first.
    pub(super) fn chain_of(
        &mut self,
        frames: impl Iterator<Item = Value>,
        values: &mut Values<'_, '_, '_>,
    ) -> Chain {
        frames.take(MAX_FRAMES).fold(None, |chain, frame| {
            let of_type = values.types.get(frame.of_type);
            let stop = values
                .variant(frame.address, &of_type)
                .map(|it| self.stop(frame.of_type, &of_type, it, values));
            stop.and_then(|stop| self.link(chain, stop.place)).or(chain)
        })
    }

    /// Whether the latest walk has come to this coroutine by awaits alone.
    pub(super) fn is_polled(&self, id: FrameId) -> bool {
        self.frames.iter().any(|frame| frame.id == id && frame.is_awaited)
    }

    /// The coroutines that the latest walk has come to by awaits alone, the outer ones first.
    pub(super) fn polled_frames(&self) -> impl Iterator<Item = FrameId> + '_ {
        self.frames.iter().skip(1).filter(|frame| frame.is_awaited).map(|frame| frame.id)
    }

    /// The frame of the latest walk that has this index, and the frames that enclose it.
    pub(super) fn frames_round(&self, index: usize) -> impl Iterator<Item = FrameId> + '_ {
        let outwards = std::iter::successors(Some(index), |index| Some(self.frames.get(*index)?.outer));
        outwards.take_while(|index| *index > 0).filter_map(|index| Some(self.frames.get(index)?.id))
    }

    /// The address of the byte that tells at which await that frame is.
    pub(super) fn tag_at(&self, index: usize) -> Option<u64> {
        self.frames.get(index)?.tag_at
    }

    fn stop(
        &mut self,
        id: TypeId,
        of_type: &Type,
        variant: &Variant,
        values: &mut Values<'_, '_, '_>,
    ) -> Rc<Stop> {
        let key = (id, variant.chosen_by.unwrap_or_default());
        if let Some(stop) = self.stops.get(&key) {
            return Rc::clone(stop);
        }
        let stop = Rc::new(self.stop_at(id, of_type, variant, values));
        Rc::clone(self.stops.entry(key).or_insert(stop))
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
        let count = values.count_of_variables(of_type, variant);
        for member in values.types.get(variant.contents.of_type).members().iter().take(count) {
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
            role: role_in(&Path::of(&of_type.name)),
            awaited,
            others,
        }
    }
}
