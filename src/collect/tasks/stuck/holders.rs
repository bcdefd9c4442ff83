//! Searching all that tasks own for whatever holds a resource that stands still.

use foldhash::{HashMap, HashSet};

use super::{BLOCKING_POOL, Root};
use crate::collect::peers::Silent;
use crate::collect::tasks::leaves::{Setting, WaitOrGuard};
use crate::collect::tasks::walk::{Chain, FrameId, Walker};
use crate::layouts::Path;
use crate::layouts::collections::Collection;
use crate::layouts::types::{Amount, Contents, Layout, Role, Route, Shared, role_in};
use crate::model::stuck::Belief;
use crate::model::{Access, Primitive};
use crate::symbols::types::TypeId;
use crate::sys::time_limit::TimeLimit;
use crate::values::{Known, Owned, Part, Value, Values};

/// At most this many claims are kept for one resource.
const MAX_CLAIMS_OF_ONE: usize = 512;
/// What a claim takes, with its entries in the tables.
const CLAIM_BYTES: usize = 512;
/// Few senders of a channel are kept, since it only matters whether one task has them all.
const MAX_SENDERS: usize = 4;

/// A guard, a permit, an object of a pool or an end of a channel, where it was found.
pub(super) struct Claim {
    /// The root that owns it. `None` if it lies in something that several own.
    pub(super) owner: Option<u64>,
    pub(super) role: Role,
    /// The innermost `async` function or block round it, and all of them.
    pub(super) frame: Option<FrameId>,
    pub(super) chain: Chain,
    /// The claim is by a waiter that has been given its turn, and has not yet taken it.
    pub(super) is_given: bool,
    pub(super) in_channel: Option<u64>,
    pub(super) field: Option<String>,
    pub(super) of_type: TypeId,
    is_doubtful: bool,
    is_frame_doubtful: bool,
    /// How many places in the resource it takes, and how many are taken in all.
    places: u64,
    taken: Option<u64>,
}

/// A task's wait for a connection on which nothing moves.
#[derive(Clone, Copy)]
pub(super) struct SocketWait {
    pub(super) descriptor: u64,
    pub(super) to: Access,
    /// The address of the runtime's record of the socket.
    pub(super) key: u64,
}

#[derive(Default)]
pub(super) struct Holders {
    owned: Owned,
    /// The addresses of the resources that have not moved.
    pub(super) still: HashSet<u64>,
    listened_to: HashSet<u64>,
    /// The silent peers, by descriptor.
    pub(super) silent: HashMap<u64, Silent>,
    recognised: HashMap<TypeId, bool>,
    roles: HashMap<TypeId, Option<Role>>,
    /// How many more claims may be kept.
    room: usize,
    /// The rest is what was found. These are by the address of a resource.
    claims: HashMap<u64, Vec<Claim>>,
    pub(super) names: HashMap<u64, String>,
    pub(super) figures: HashMap<u64, (Value, &'static Shared)>,
    /// This map and the following ones have a root as their key.
    pub(super) held_by: HashMap<u64, Vec<u64>>,
    pub(super) sockets: HashMap<u64, Vec<SocketWait>>,
    /// Each is a lock, and a receiver, socket or timer that it protects.
    pub(super) guarded: HashSet<(u64, u64)>,
    /// For each child that is blocked on a pipe: whether a root's having that pipe is in doubt, and the root.
    full_pipes: HashMap<String, Vec<(bool, Option<u64>)>>,
    /// The `Shared` futures that count as a task's own: the first task that awaits one has it.
    taken_futures: HashSet<u64>,
    /// The static that is being searched.
    in_static: Option<String>,
}

impl Holders {
    pub(super) fn new(
        still: HashSet<u64>,
        listened_to: HashSet<u64>,
        silent: HashMap<u64, Silent>,
        (bias, bytes): (u64, usize),
    ) -> Self {
        // A channel's senders matter only as the way to a silent peer.
        let listened_to = if silent.is_empty() { HashSet::default() } else { listened_to };
        Self {
            owned: Owned::new(bias, bytes),
            room: bytes / CLAIM_BYTES,
            still,
            listened_to,
            silent,
            ..Self::default()
        }
    }

    pub(super) fn claims(&self, resource: u64) -> &[Claim] {
        self.claims.get(&resource).map_or(&[], Vec::as_slice)
    }

    pub(super) fn lacks_owner(&self, resource: u64) -> bool {
        resource != BLOCKING_POOL && self.claims(resource).iter().all(|claim| claim.is_doubtful)
    }

    /// Whether this root alone has the pipe that the child is blocked on. A pipe that was moved is found twice.
    pub(super) fn has_full_pipe(&self, root: u64, child: &str) -> bool {
        self.full_pipes.get(child).is_some_and(|owners| {
            let is_any_sure = owners.iter().any(|(is_doubtful, _)| !is_doubtful);
            owners.iter().all(|(is_doubtful, owner)| *owner == Some(root) || *is_doubtful && is_any_sure)
        })
    }

    pub(super) fn is_cut(&self) -> bool {
        self.owned.is_cut || self.room == 0
    }

    /// `is_polled` says that its task has come to the claim's frame by awaits alone.
    pub(super) fn belief(&self, resource: u64, claim: &Claim, is_polled: bool) -> Belief {
        let rivals = self.claims(resource).iter().filter(|rival| is_holding(rival.role));
        let (claimed, taken) = rivals.fold((0, None), |(claimed, taken), rival| {
            (rival.places.saturating_add(claimed), rival.taken.or(taken))
        });
        match taken {
            _ if claim.is_doubtful || claim.is_frame_doubtful && !is_polled => Belief::Doubtful,
            Some(taken) if claimed <= taken => Belief::Certain,
            _ => Belief::Likely,
        }
    }

    /// A root that `is_new` has begun after the first look.
    pub(super) fn add(
        &mut self,
        root: &Root,
        is_new: bool,
        walker: &mut Walker,
        values: &mut Values<'_, '_, '_>,
    ) {
        self.owned.begin(root.future);
        self.search(Some(root.address), walker, values);
        if is_new {
            for resource in self.held_by.get(&root.address).into_iter().flatten() {
                let mut claims = self.claims.get(resource).into_iter().flatten();
                if claims
                    .any(|claim| claim.owner == Some(root.address) && claim.role.kind.is_acquired_by_tasks())
                {
                    self.still.remove(resource);
                }
            }
        }
    }

    pub(super) fn add_static(
        &mut self,
        (name, value): (String, Value),
        walker: &mut Walker,
        values: &mut Values<'_, '_, '_>,
        deadline: TimeLimit,
    ) {
        self.in_static = Some(name);
        self.owned.begin(value);
        self.search(None, walker, values);
        self.add_shared(walker, values, deadline);
    }

    /// Searches what belongs to no one task.
    pub(super) fn add_shared(
        &mut self,
        walker: &mut Walker,
        values: &mut Values<'_, '_, '_>,
        deadline: TimeLimit,
    ) {
        self.owned.take_back(|value| self.taken_futures.contains(&value.address));
        while !deadline.is_over() && self.owned.begin_shared() {
            crate::sys::pace::rest();
            self.search(None, walker, values);
        }
    }

    fn search(&mut self, owner: Option<u64>, walker: &mut Walker, values: &mut Values<'_, '_, '_>) {
        while let Some((part, known)) = self.owned.next(values) {
            match known {
                Known::Lock => self.add_name(part.value.address, &part, values),
                Known::Descriptor(descriptor, socket) => {
                    _ = self.add_socket(owner, &part, [descriptor, socket], values)
                }
                Known::Layout(Layout::Timer { .. }) => self.add_guarded(&part, part.value.address),
                Known::Layout(&Layout::List { first, next, future, .. }) => {
                    let list =
                        Collection::List { first, next, item: future, length: Amount::Unknown, others: None };
                    self.owned.follow_items(part, &list, values);
                }
                Known::Layout(&Layout::SharedFuture { is_awaited, future }) => {
                    let Some(future) = values.reach(part.value, future) else { continue };
                    let is_awaited = owner.is_some() && values.is_so(part.value, is_awaited);
                    if is_awaited && self.taken_futures.insert(future.address) {
                        self.owned.follow(Part { value: future, ..part });
                    } else if !self.taken_futures.contains(&future.address) {
                        self.owned.put_off(Part { value: future, ..part });
                    }
                }
                Known::Layout(layout)
                    if layout.can_hold() && self.recognises(layout, part.value, walker, values) =>
                {
                    let setting =
                        Setting { role: self.role_of_waiter(layout, &part, values), ..Setting::default() };
                    let Some(wait_or_guard) = values.look_at(layout, part.value, setting) else { continue };
                    if let Some((role, resource)) =
                        wait_or_guard.role().zip(wait_or_guard.key).filter(|_| wait_or_guard.is_held)
                    {
                        self.add_claim(
                            owner,
                            &part,
                            (layout, &wait_or_guard),
                            (role, resource),
                            walker,
                            values,
                        );
                        self.follow_contents(part, (layout, &wait_or_guard), resource, values);
                    }
                }
                Known::Layout(_) => {}
            }
        }
    }

    /// Which kind of lock a waiter at a semaphore is for. Room in a channel counts as a permit here.
    fn role_of_waiter(
        &mut self,
        layout: &Layout,
        part: &Part,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<Role> {
        let frame = self.owned.frames(part).next().filter(|_| matches!(layout, Layout::Acquire { .. }))?;
        let role = || role_in(&Path::of(&values.types.get(frame.of_type).name));
        self.roles.entry(frame.of_type).or_insert_with(role).filter(|role| !role.kind.is_queue())
    }

    fn recognises(
        &mut self,
        layout: &Layout,
        value: Value,
        walker: &mut Walker,
        values: &mut Values<'_, '_, '_>,
    ) -> bool {
        *self.recognised.entry(value.of_type).or_insert_with(|| {
            let lacking = layout.routes().iter().find_map(|route| values.check(value.of_type, route).err());
            lacking
                .inspect(|member| walker.note_lack(&values.types.get(value.of_type).name, member))
                .is_none()
        })
    }

    fn add_claim(
        &mut self,
        owner: Option<u64>,
        part: &Part,
        (layout, wait_or_guard): (&Layout, &WaitOrGuard),
        (role, resource): (Role, u64),
        walker: &mut Walker,
        values: &mut Values<'_, '_, '_>,
    ) {
        if role.kind.is_queue() {
            self.add_name(resource, part, values);
            self.add_guarded(part, resource);
        }
        let (is_wanted, most) = match is_holding(role) {
            true => (self.still.contains(&resource), MAX_CLAIMS_OF_ONE),
            false => (self.listened_to.contains(&resource), MAX_SENDERS),
        };
        let earlier = self.claims(resource).iter().filter(|claim| is_holding(claim.role) == is_holding(role));
        if !is_wanted || self.room == 0 || earlier.count() >= most {
            return;
        }
        self.figures.extend(
            wait_or_guard
                .shared
                .filter(|_| matches!(layout, Layout::Handle(_)))
                .map(|shared| (resource, shared)),
        );
        let is_sole = role.kind.is_mutex()
            || role.kind.is_reply()
            || matches!(role.to, Some(Access::Write | Access::Receive));
        let taken = match (wait_or_guard.lock, wait_or_guard.shared) {
            (Some(lock), _) => lock.given_out,
            _ if is_sole => Some(1),
            (_, shared) => shared.and_then(|(value, shared)| values.amount(value, shared.capacity)),
        };
        let frames = Vec::from_iter(self.owned.frames(part));
        let mut claim = Claim {
            owner,
            role,
            frame: frames.first().map(|frame| (frame.address, values.types.get(frame.of_type).size)),
            chain: walker.chain_of(frames.into_iter().rev(), values),
            is_given: matches!(layout, Layout::Acquire { .. }),
            in_channel: part.in_channel,
            field: owner.is_none().then(|| part.field(values).or_else(|| self.in_static.clone())).flatten(),
            of_type: part.value.of_type,
            is_doubtful: part.is_doubtful,
            is_frame_doubtful: part.is_frame_doubtful,
            places: wait_or_guard.lock.map_or(1, |lock| lock.claimed),
            taken,
        };
        // A waiter's own words say that it has its turn, and a drop would have given that up.
        claim.is_doubtful &= !claim.is_given;
        let claims = self.claims.entry(resource).or_insert_with(|| Vec::with_capacity(1));
        // What was moved is found both where it was and where it is. A receiver is also found behind its lock's guard.
        let is_same = |other: &&mut Claim| {
            is_sole
                && other.role == role
                && (other.owner == owner || owner.is_none())
                && !role.kind.is_reply()
        };
        match claims.iter_mut().find(is_same) {
            Some(same) if owner.is_some() && same.is_doubtful && !claim.is_doubtful => *same = claim,
            Some(_) => {}
            None => {
                claims.push(claim);
                self.room -= 1;
                owner.inspect(|owner| self.held_by.entry(*owner).or_default().push(resource));
            }
        }
    }

    fn follow_contents(
        &mut self,
        part: Part,
        (layout, wait_or_guard): (&Layout, &WaitOrGuard),
        resource: u64,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let (shared, guarded) =
            (wait_or_guard.shared?.0, |value| Part { value, under_lock: Some(resource), ..part });
        match *layout {
            Layout::Guard { guarded: route, .. } => {
                self.owned.follow(guarded(values.reach(part.value, route?)?))
            }
            Layout::Handle(handle) => match handle.contents {
                Contents::Nothing => {}
                Contents::Own(route) => {
                    self.owned.follow(Part { value: values.reach(part.value, route)?, ..part })
                }
                Contents::Guarded(route) => self.owned.follow(guarded(values.reach(shared, route)?)),
                Contents::Messages(route, items) => {
                    let queue = Part {
                        value: values.reach(shared, route)?,
                        in_channel: Some(resource),
                        under_lock: None,
                        ..part
                    };
                    self.owned.follow_items(queue, &items, values);
                }
            },
            _ => {}
        }
        Some(())
    }

    fn add_name(&mut self, resource: u64, part: &Part, values: &mut Values<'_, '_, '_>) {
        if self.still.contains(&resource) && !self.names.contains_key(&resource) && part.in_channel.is_none()
        {
            self.names.extend(part.field(values).map(|field| (resource, field)));
        }
    }

    fn add_guarded(&mut self, part: &Part, key: u64) {
        self.guarded.extend(part.under_lock.filter(|lock| self.still.contains(lock)).map(|lock| (lock, key)));
    }

    fn add_socket(
        &mut self,
        owner: Option<u64>,
        part: &Part,
        [descriptor, socket]: [Route; 2],
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let socket = values.reach(part.value, socket)?;
        let Layout::Socket { shared, read_waker, write_waker } =
            *Layout::of(&values.types.get(socket.of_type).name)?
        else {
            return None;
        };
        let key = values.reach(socket, shared)?.address;
        self.add_guarded(part, key);
        let descriptor =
            values.number(part.value, descriptor).filter(|number| self.silent.contains_key(number))?;
        if let Some(silent) = self.silent.get(&descriptor).filter(|silent| silent.is_full_pipe) {
            let owners = self.full_pipes.entry(silent.peer.address.clone()).or_default();
            owners.extend((owners.len() < MAX_CLAIMS_OF_ONE).then_some((part.is_doubtful, owner)));
        }
        for (waker, to) in [(write_waker, Access::Write), (read_waker, Access::Read)] {
            let Some(woken) = values.waker(socket, waker) else { continue };
            // A future in a `FuturesUnordered` or a `block_on` has a waker that is no task's.
            let task = Some(woken).filter(|woken| values.memory.header(*woken).is_some()).or(owner);
            let waits = self.sockets.entry(task?).or_default();
            if waits.len() < MAX_CLAIMS_OF_ONE && !waits.iter().any(|wait| (wait.key, wait.to) == (key, to)) {
                waits.push(SocketWait { descriptor, to, key });
            }
        }
        Some(())
    }
}

/// False for the sender of a queue, which keeps nobody waiting for service.
pub(super) fn is_holding(role: Role) -> bool {
    !(Primitive::is_queue(role.kind) && role.to == Some(Access::Send))
}
