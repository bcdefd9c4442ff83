//! Tasks in the order in which they are best read, and as a profile.

use std::cmp::Reverse;
use std::time::SystemTime;

use crate::layouts::tokio;
use crate::model::note::TaskNote;
use crate::model::order::Order;
use crate::model::stuck::{Actor, Stuck, Wait};
use crate::model::tasks::{Await, NoTasks, TaskGroup, TaskState, Tasks};
use crate::model::{
    Access, Capture, Event, EventKind, Mode, Observation, OwnCode, Primitive, Symbol, Weight,
};

/// Puts first the groups, and in each the awaits, that most likely tell what is wrong.
pub(crate) fn arrange(tasks: &mut Tasks, own: &OwnCode) {
    for groups in [&mut tasks.groups, &mut tasks.others] {
        for group in groups.iter_mut() {
            group.awaits.order_by_cached_key(|branch| {
                let depth =
                    branch.stack.symbols().filter(|symbol| own.innermost([*symbol]).is_some()).count();
                (depth == 0, is_for_shutdown(branch), Reverse(depth), urgency(branch), lines(branch))
            });
        }
        groups.order_by_cached_key(|group| {
            let waits_for_lock = group.awaits.iter().any(|branch| urgency(branch) == 0);
            let holds_lock =
                group.holds.iter().any(|guard| guard.kind.is(Primitive::is_lock) && !guard.maybe);
            let is_own = group.own_place(own).is_some();
            let is_running = group.state == TaskState::Running;
            (
                !is_own,
                Reverse(part_in_stall(group, &tasks.stuck)),
                !holds_lock,
                !waits_for_lock,
                !is_running,
                Reverse(group.count),
                group.ids.first().copied(),
            )
        });
    }
}

/// 2 for a group with tasks that hold what stood still, 1 for one with tasks that wait for it, and else 0.
fn part_in_stall(group: &TaskGroup, stuck: &Stuck) -> u8 {
    let is_in_group = |actor: &&Actor| {
        let has_wait = |wait: &Wait| group.awaits.iter().any(|branch| branch.stack == wait.stack);
        // A group and an actor each list only their first few ids. So in a larger group, the lists may not overlap
        // although the tasks do.
        let may_be_hidden = group.count > group.ids.len() as u64 && actor.future == group.future;
        actor.ids.iter().any(|id| group.ids.contains(id)) || may_be_hidden && actor.waits.iter().all(has_wait)
    };
    stuck
        .actors
        .iter()
        .filter(is_in_group)
        .map(|actor| 1 + u8::from(!actor.holds.is_empty()))
        .max()
        .unwrap_or(0)
}

/// Most idle tasks wait for one of these beside their work, to be told to stop.
fn is_for_shutdown(branch: &Await) -> bool {
    let kinds = [Primitive::Watch, Primitive::Broadcast, Primitive::Notify, Primitive::Signal];
    branch.waits_on.as_ref().is_some_and(|awaited| kinds.iter().any(|kind| awaited.kind == *kind))
}

/// Ranks a branch by how soon its wait should be over. Zero is the soonest.
fn urgency(branch: &Await) -> u8 {
    match &branch.waits_on {
        Some(awaited) if awaited.is_lock() => 0,
        Some(awaited) if awaited.to == Some(Access::Send) => 1,
        Some(awaited) if awaited.kind == Primitive::Timer => 3,
        _ => 2,
    }
}

fn lines(branch: &Await) -> Vec<Option<u32>> {
    branch.stack.symbols().map(|symbol| symbol.line).collect()
}

impl Observation {
    /// Adds a note if the program has tasks that were missed. Call it once the threads are there.
    pub(crate) fn note_missed_tasks(&mut self, why: &NoTasks) {
        let mut names = self.threads().iter().filter_map(|thread| thread.name.as_ref());
        let has_workers = names.any(|name| tokio::is_its_thread(name.as_bytes()));
        let may_have_tokio = matches!(why, NoTasks::Stripped | NoTasks::NoExecutable { .. });
        if matches!(why, NoTasks::Unread(_) | NoTasks::StrippedLibrary { .. })
            || may_have_tokio && has_workers
        {
            self.notes.push(TaskNote::None(why.clone()).into());
        }
    }
}

impl TaskGroup {
    /// The innermost own function of its first await that has one, or else its future if that is own.
    pub(crate) fn own_place(&self, own: &OwnCode) -> Option<String> {
        let awaiting = self.awaits.iter().find_map(|branch| own.innermost(branch.stack.symbols()));
        let is_own_future = || self.awaits.is_empty() && own.has(&self.future, "");
        awaiting.map(Symbol::place).or_else(|| is_own_future().then(|| self.future.clone()))
    }
}

/// Each task counts once, at its first await, so that the total is the number of tasks.
pub(crate) fn to_capture(tasks: Result<Tasks, NoTasks>, time: SystemTime) -> Capture {
    let mut capture = Capture::new(Mode::Tasks, 1, time);
    let tasks = tasks.unwrap_or_else(|why| Tasks {
        notes: vec![crate::model::note::TaskNote::None(why).into()],
        ..Tasks::default()
    });
    for group in &tasks.groups {
        let first = group.awaits.first();
        let awaited = first.and_then(|branch| branch.waits_on.as_ref());
        let mut stack = Vec::from_iter(awaited.map(|awaited| Symbol::bare(format!("[{}]", awaited.kind))));
        match first.filter(|branch| !branch.stack.0.is_empty()) {
            Some(branch) => stack.extend(branch.stack.symbols().cloned()),
            None => stack.push(Symbol::bare(&group.future)),
        }
        stack.push(Symbol::bare(format!("[{}]", group.state.name())));
        let stack = stack.into_iter().map(|symbol| capture.frame_table.add_named(symbol)).collect();
        let weight = Weight { seen: group.count, count: group.count as f64, amount: group.count };
        let labels =
            group.labels.iter().map(|(key, value)| crate::model::Label::new(&**key, &**value)).collect();
        capture.add(&Event { labels, ..Event::anonymous(time, EventKind::Waiting, stack, weight) });
    }
    capture.notes.extend(tasks.notes.iter().cloned());
    capture.tasks = Some(tasks);
    capture
}
