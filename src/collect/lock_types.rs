//! What the types on the threads' stacks reveal about the locks and channels that they use.
//!
//! An optimised build seldom says where a thread's variable is, but it does say which variables are in scope. A guard
//! and its lock have the same generic argument, and so have the two ends of a channel. A variable stays in scope
//! after it was dropped, so this is evidence and no proof.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use crate::layouts::types::{Handle, Layout, When};
use crate::layouts::{Names, rustc, stdlib, waits};
use crate::model::{Access, Budget, Frame, Module, Primitive, TypesAtFrame};
use crate::symbols::Program;
use crate::symbols::types::{Form, Type, TypeId, Types};
use crate::sys::time_limit::TimeLimit;
use crate::target::Image;

pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(if cfg!(debug_assertions) { 20 } else { 4 });
/// At most this many types are looked at inside one variable, or inside what one lock protects.
const MAX_TYPES: usize = 200;

/// Only the executable's frames have an answer, and none has if there are no types. `None` if time ran out.
pub(crate) fn read(
    target: &dyn Image,
    frames: &[Frame],
    budget: Budget,
) -> Option<BTreeMap<Frame, TypesAtFrame>> {
    let (table, deadline) = (target.frame_table(), TimeLimit::of(TIME_LIMIT));
    let Some((number, module)) = (1..).zip(&table.modules).find(|(_, module)| module.is_executable) else {
        return Some(BTreeMap::new());
    };
    let program = Program::open(target, &Arc::new(Module::clone(module)), budget.symbols());
    let found = program.with_types(deadline, |types| {
        let Some(types) = types else { return Some(BTreeMap::new()) };
        let in_time = |frame: &Frame| (!deadline.is_over()).then(|| (*frame, at(frame.address(), types)));
        let found =
            frames.iter().filter(|frame| frame.module() == number).map(in_time).collect::<Option<_>>();
        found.filter(|_| !types.ran_out_of_time())
    });
    if program.close().is_ok() { found } else { Some(BTreeMap::new()) }
}

fn at(address: u64, types: &mut Types<'_>) -> TypesAtFrame {
    let (mut found, calls) = (TypesAtFrame::default(), types.calls_at(address));
    let last_generic = |is_it: fn(&str) -> bool| {
        calls.iter().filter(|call| is_it(&call.name)).find_map(|call| call.generics.last())
    };
    if let Some(guarded) = last_generic(waits::takes_a_lock).copied() {
        let may_bring_work = |it: &Type| waits::BRINGS_WORK.has_type(&it.name) || rustc::is_dyn(&it.name);
        let is_plain =
            types.get(guarded).size > 0 && !inside(guarded, true, types).iter().any(|it| may_bring_work(it));
        found.locks = Some((number_of(&types.get(guarded)), is_plain));
    }
    found.sends = last_generic(waits::sends).map(|message| number_of(&types.get(*message)));
    let mut senders = Vec::new();
    for variable in types.types_in_scope(address) {
        found.has_variables = true;
        // A receiver is often passed by reference.
        let referred_to =
            if let Form::Pointer(to) = types.get(variable).form { Some(types.get(to)) } else { None };
        let own = inside(variable, false, types);
        found.of_async.extend(own.iter().filter_map(|it| held_for_tasks(it, types)));
        let has = |names: Names| own.iter().any(|it| names.has_type(&it.name));
        found.has_childs_output |= has(stdlib::CHILDS_OUTPUT) && !has(stdlib::CHILD);
        for (of_type, is_own) in
            own.iter().map(|it| (it, true)).chain(referred_to.iter().map(|it| (it, false)))
        {
            let Some(argument) = of_type.generics.last().map(|id| number_of(&types.get(*id))) else {
                continue;
            };
            if waits::RECEIVERS.has_type(&of_type.name) {
                found.receivers.insert(argument);
            } else if is_own && waits::SENDERS.has_type(&of_type.name) {
                senders.push(argument);
            } else if is_own && Layout::of(&of_type.name).is_some_and(Layout::is_guard_for_threads) {
                found.guards.insert(argument);
            }
        }
    }
    found.has_made_a_channel = senders.iter().any(|messages| found.receivers.contains(messages));
    found
}

/// What tasks can wait for that the owner of such a value has.
fn held_for_tasks(of_type: &Type, types: &mut Types<'_>) -> Option<(Primitive, Option<u32>)> {
    match Layout::of(&of_type.name)? {
        Layout::Guard { role, .. } | Layout::Handle(Handle { role, waits: When::Never, .. })
            if role.kind.is_acquired_by_tasks() =>
        {
            Some((role.kind, None))
        }
        Layout::Handle(Handle { role, .. }) if role.kind.is_queue() && role.to == Some(Access::Receive) => {
            Some((role.kind, Some(number_of(&types.get(*of_type.generics.first()?)))))
        }
        _ => None,
    }
}

/// The type `root` and the types of its parts.
fn inside(root: TypeId, follows_pointers: bool, types: &mut Types<'_>) -> Vec<std::rc::Rc<Type>> {
    let (mut unread, mut seen, mut all) =
        (std::collections::VecDeque::from([root]), HashSet::default(), Vec::new());
    while let Some(id) = unread.pop_front().filter(|_| all.len() < MAX_TYPES) {
        let of_type = types.get(id);
        // A future that is polled has its own variables in scope.
        if seen.insert(id) && !rustc::is_coroutine(&of_type.name) {
            let parts =
                of_type.members().iter().chain(of_type.variants().iter().map(|variant| &variant.contents));
            let pointee = if let Form::Pointer(to) = of_type.form { Some(to) } else { None };
            let behind_pointers =
                pointee.into_iter().chain(of_type.generics.iter().copied()).filter(|_| follows_pointers);
            unread.extend(parts.map(|part| part.of_type).chain(behind_pointers));
            all.push(of_type);
        }
    }
    all
}

/// A number that is equal for equal types, whichever compilation unit describes them.
pub(super) fn number_of(of_type: &Type) -> u32 {
    let mut hasher = DefaultHasher::new();
    (&of_type.name, of_type.full_name_hash).hash(&mut hasher);
    hasher.finish() as u32
}
