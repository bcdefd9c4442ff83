//! The tasks' side of the watch for stalls: where tasks stand still, and since when.
//!
//! What it finds is only a reason for a whole look. Any dump of this process can ask it for the ages of waits.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::places::{Branch, Place};
use super::table::{Age, Table};
use super::{Effort, Follower, follow};
use crate::collect::tasks::stuck::{Roots, is_service};
use crate::model::keepers::TaskPlaces;
use crate::model::progress::{Signs, Site, Standstill};
use crate::model::tasks::{TaskGroup, TaskState, Tasks};
use crate::model::{Budget, Note, Primitive};
use crate::sys::fork::PerProcess;
use crate::sys::pace;
use crate::sys::sync::Watched;
use crate::target::this_process;

/// A busy service changes thousands of tasks between two sweeps. One that is stuck among them is read a sweep later.
const EFFORT: Effort = Effort { still: 192, overdue: Duration::from_secs(60), by_chance: 64 };
/// A dump waits this long for a sweep to end, and else goes without ages.
const SWEEP_TIMEOUT: Duration = Duration::from_millis(500);

static AGES: PerProcess<Watched<Ages>> = PerProcess::new();

#[derive(Default)]
struct Ages {
    /// The table of tasks. The lookout takes it for the length of a sweep.
    table: Table,
    is_lent: bool,
    /// The addresses of the locks, pools and channels of a stall, each with since when it has not moved.
    queues: HashMap<u64, Instant>,
}

pub(crate) struct Lookout<'a, 't> {
    follower: Follower<'a, 't>,
    has_swept: bool,
}

impl Lookout<'_, '_> {
    /// Calls `work` with a lookout over this process, or with why its tasks cannot be followed.
    pub(crate) fn open<T>(budget: Budget, work: impl FnOnce(Result<Lookout<'_, '_>, Note>) -> T) -> T {
        let outcome = follow(&*this_process(), budget, |follower| {
            work(follower.map(|follower| Lookout { follower, has_swept: false }))
        });
        AGES.get().update(|ages| (ages.table, ages.is_lent) = Default::default());
        outcome
    }

    fn with_table<T>(&mut self, work: impl FnOnce(&mut Follower<'_, '_>) -> T) -> T {
        let exchange = |follower: &mut Follower<'_, '_>| {
            AGES.get().update(|ages| {
                std::mem::swap(&mut ages.table, &mut follower.table);
                ages.is_lent = !ages.is_lent;
            })
        };
        exchange(&mut self.follower);
        let outcome = work(&mut self.follower);
        exchange(&mut self.follower);
        outcome
    }

    /// Searches the heap now and then, so it is no part of a sweep's cost.
    pub(crate) fn look_for_runtimes(&mut self) {
        self.follower.look_for_runtimes();
    }

    /// Why tasks are missing, if that has come up since the last call.
    pub(crate) fn take_gap(&mut self) -> Option<Note> {
        self.follower.lists.gap.take().map(Note::from)
    }

    /// Takes over the runtimes and the `block_on` calls that a whole look has found.
    pub(crate) fn adopt(&mut self, places: &TaskPlaces) {
        self.with_table(|follower| follower.adopt(places));
    }

    /// Adds the places at which tasks have stood still since the last sweep. Returns the signs of the queues that tasks
    /// have joined meanwhile.
    pub(crate) fn sweep(&mut self, all: &mut Vec<Standstill>) -> Signs {
        let effort = if std::mem::replace(&mut self.has_swept, true) { EFFORT } else { Effort::ALL };
        self.with_table(|follower| {
            let mut signs = follower.sweep(effort).signs.finish(&mut Roots::default());
            signs.of.retain(|resource| !resource.is_reply);
            let places = follower.places.values();
            let mut by_place: Vec<Option<(u64, Instant)>> = vec![None; places.len()];
            for task in follower.table.tasks.iter().filter(|task| task.is_still && task.age != Age::Outdated)
            {
                let Some(reading) = task.reading else { continue };
                let (count, latest) = by_place[reading.place as usize].get_or_insert((0, task.since));
                (*count, *latest) = (*count + 1, task.since.max(*latest));
            }
            for ((place, number), still) in places.iter().zip(0..).zip(by_place) {
                let still = still.filter(|_| may_be_stuck(place));
                all.extend(still.map(|(count, latest)| Standstill {
                    site: Site::Tasks(number),
                    count,
                    latest,
                }));
            }
            signs
        })
    }
}

/// A task that holds nothing, and waits only for timers or for work, is part of no stall.
fn may_be_stuck(place: &Place) -> bool {
    let may_stall = |branch: &Branch| {
        branch
            .role()
            .is_some_and(|role| is_service(role) || matches!(role.kind, Primitive::Socket | Primitive::Task))
    };
    place.has_no_waker || !place.held.is_empty() || place.branches.iter().any(may_stall)
}

/// `still` has the queues that have not moved `since` then. Those that were known before keep their earlier time.
pub(crate) fn keep_ages_of_queues(still: &Signs, since: Instant) {
    AGES.get().update(|ages| {
        let date = |address: u64| (address, ages.queues.get(&address).copied().unwrap_or(since));
        ages.queues = still.of.iter().map(|resource| date(resource.address)).collect();
    });
}

/// Gives the waits and the stuck resources of this process their ages, as far as the watch has seen them.
pub(crate) fn add_ages(tasks: &mut Tasks) {
    if pace::is_hurried() {
        return;
    }
    let ages = AGES.get().wait(Some(Instant::now() + SWEEP_TIMEOUT), |ages| !ages.is_lent);
    let mut stuck = HashMap::default();
    for resource in &mut tasks.stuck.resources {
        let since = resource.address.and_then(|address| Some((address, *ages.queues.get(&address.0)?)));
        resource.still_seconds = since.map(|(_, since)| since.elapsed().as_secs());
        stuck.extend(since);
    }
    let is_waiting =
        |group: &&mut TaskGroup| group.state == TaskState::Waiting && !ages.table.tasks.is_empty();
    let mut groups = Vec::from_iter(tasks.groups.iter_mut().filter(is_waiting));
    let ids = HashSet::from_iter(groups.iter().flat_map(|group| group.ids.iter().copied()));
    let read = ages.table.tasks.iter().filter(|task| task.age != Age::Outdated && ids.contains(&task.id));
    let (by_id, image) = (HashMap::from_iter(read.map(|task| (task.id, task))), this_process());
    for group in &mut groups {
        let addresses = group.awaits.iter().filter_map(|branch| branch.waits_on.as_ref()?.address);
        let queue = addresses.filter_map(|address| stuck.get(&address).copied()).min();
        let since = |id: &u64| {
            let task = by_id.get(id).filter(|task| task.is_unchanged(&*image))?;
            // A task can come back to a lock without a trace, but not to one that has served nobody.
            if task.reading?.is_dated { Some(task.since) } else { Some(task.since.max(queue?)) }
        };
        let longest = group.ids.iter().filter_map(since).min().map(|since| since.elapsed().as_secs());
        group.waited_seconds = longest.filter(|seconds| *seconds > 0);
    }
}
