//! A walk through all that a value owns: members, the active variant, boxes, collections, and `dyn` by its table.
//!
//! References own nothing, and raw pointers are followed only by a layout. What lies behind an `Arc` that
//! several roots have is put off, since it belongs to none of them. [`Owned::begin_shared`] then visits it once.

use foldhash::{HashMap, HashSet};

use super::dynamic::DynTypes;
use super::plans::{Known, Plan, Plans};
use super::{Value, Values};
use crate::layouts::collections::Collection;
use crate::layouts::types::Step::Pointee;
use crate::layouts::{rustc, stdlib};
use crate::symbols::types::{Type, TypeId};

/// What a part takes while it waits for its turn, with its share of all else that a walk keeps.
const PART_BYTES: usize = 1024;
/// The steps for one root are limited to this many times the number of parts that may wait at once.
const STEPS_A_PART: usize = 16;
/// A count of owners above this is what an allocator has written into a freed block.
pub(super) const MAX_OWNERS: u64 = 1 << 32;

/// A value, and how the walk came to it.
#[derive(Clone, Copy)]
pub(crate) struct Part {
    pub(crate) value: Value,
    /// The innermost `async` function or block round it that has begun, by its place in [`Owned::frames`].
    pub(crate) frame: Option<u32>,
    /// The innermost struct on the way that is no library's plumbing, and the index of its member.
    pub(crate) field: Option<(TypeId, u32)>,
    /// The part may be what a move or a drop has left behind in its frame.
    pub(crate) is_doubtful: bool,
    /// The part's frame, or a frame around that, may be such a leftover. A frame that is being polled is no leftover.
    pub(crate) is_frame_doubtful: bool,
    /// The address of the lock that protects it, if the walk came through that lock's guard.
    pub(crate) under_lock: Option<u64>,
    /// The address of the channel in which it is a message.
    pub(crate) in_channel: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Owned {
    /// The most parts that may wait for their turn, and the most values behind shared `Arc`s that are visited.
    most_parts: usize,
    plans: Plans,
    dynamic: DynTypes,
    shared: Vec<Part>,
    /// Each is visited again if the first way to it gave no field to call it by.
    ever_shared: HashSet<(u64, bool)>,
    /// A limit was reached, so that something may not have been seen.
    pub(crate) is_cut: bool,
    // The rest is for one root.
    pending: Vec<Part>,
    steps_left: usize,
    /// Each with the frame round it.
    frames: Vec<(Value, Option<u32>)>,
    followed: HashSet<Value>,
    /// How many pointers to each `Arc` it has.
    pointers_to: HashMap<u64, u64>,
}

impl Owned {
    pub(crate) fn new(bias: u64, bytes: usize) -> Self {
        Self { dynamic: DynTypes::new(bias), most_parts: bytes / PART_BYTES, ..Self::default() }
    }

    pub(crate) fn begin(&mut self, value: Value) {
        self.begin_at(Part {
            value,
            frame: None,
            field: None,
            is_doubtful: false,
            is_frame_doubtful: false,
            under_lock: None,
            in_channel: None,
        });
    }

    /// Begins at the next value that has several owners. Returns false if none is left.
    pub(crate) fn begin_shared(&mut self) -> bool {
        self.shared
            .pop()
            .map(|part| {
                self.begin_at(Part { frame: None, is_doubtful: false, is_frame_doubtful: false, ..part })
            })
            .is_some()
    }

    /// Leaves `part` to [`begin_shared`](Self::begin_shared).
    pub(crate) fn put_off(&mut self, part: Part) {
        if self.ever_shared.len() < self.most_parts {
            self.shared
                .extend(self.ever_shared.insert((part.value.address, part.field.is_some())).then_some(part));
        } else {
            self.is_cut = true;
        }
    }

    /// Keeps a value that was put off from being visited after all.
    pub(crate) fn take_back(&mut self, is_taken: impl Fn(Value) -> bool) {
        self.shared.retain(|part| !is_taken(part.value));
    }

    /// The values of the present root that lie behind pointers.
    pub(crate) fn followed(&self) -> impl Iterator<Item = Value> + '_ {
        self.followed.iter().copied()
    }

    fn begin_at(&mut self, root: Part) {
        self.pending.clear();
        self.frames.clear();
        self.followed.clear();
        // Clearing takes time in step with its room, which one large root must not leave to all others.
        self.followed.shrink_to(64);
        self.pointers_to.clear();
        self.pointers_to.shrink_to(64);
        self.steps_left = STEPS_A_PART * self.most_parts;
        self.pending.push(root);
    }

    /// The next part that `layouts` knows. The caller decides whether the walk goes on inside it.
    pub(crate) fn next(&mut self, values: &mut Values<'_, '_, '_>) -> Option<(Part, Known)> {
        while let Some(part) = self.pending.pop() {
            let Some(left) = self.steps_left.checked_sub(1) else {
                self.is_cut = true;
                return None;
            };
            self.steps_left = left;
            match self.plans.get(part.value.of_type, values.types) {
                Some((Plan::Known(known), _)) => return Some((part, known)),
                // Memory that does not fit its type is a leftover, or has just changed.
                Some((plan, of_type)) => _ = self.open(part, &plan, &of_type, values),
                None => {}
            }
        }
        None
    }

    /// Has the walk visit `part`, unless it has been there.
    pub(crate) fn follow(&mut self, part: Part) {
        if self.followed.insert(part.value) {
            self.push(part);
        }
    }

    /// Has the walk visit the items of the collection that `part` is.
    pub(crate) fn follow_items(&mut self, part: Part, layout: &Collection, values: &mut Values<'_, '_, '_>) {
        if self.followed.insert(part.value) {
            let room = self.most_parts.saturating_sub(self.pending.len()) / layout.item_types();
            let Some(contents) = values.contents(part.value, layout, room as u64) else { return };
            self.is_cut |= contents.count > room as u64;
            self.pending
                .extend(contents.items.into_iter().flatten().flatten().map(|value| Part { value, ..part }));
        }
    }

    /// The `async` functions and blocks round a part of the present root, the innermost first.
    pub(crate) fn frames(&self, part: &Part) -> impl Iterator<Item = Value> + '_ {
        let frame = |index: Option<u32>| self.frames.get(index? as usize);
        std::iter::successors(frame(part.frame), move |(_, outer)| frame(*outer)).map(|(value, _)| *value)
    }

    fn push(&mut self, part: Part) {
        if self.pending.len() < self.most_parts { self.pending.push(part) } else { self.is_cut = true }
    }

    fn open(
        &mut self,
        part: Part,
        plan: &Plan,
        of_type: &Type,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let (value, to) = (part.value, |value: Value| Part { value, ..part });
        match *plan {
            Plan::Nothing | Plan::Known(_) => {}
            Plan::Struct(is_named) => {
                for (index, member) in (0..).zip(of_type.members()) {
                    let is_field = is_named && !rustc::is_unnamed(&member.name);
                    let field = is_field.then_some((value.of_type, index)).or(part.field);
                    if self.plans.may_lead_somewhere(member.of_type) {
                        self.push(Part { field, ..to(value.part(member.offset, member.of_type)) });
                    }
                }
            }
            Plan::Enum => {
                let contents = &values.variant(value.address, of_type)?.contents;
                self.push(to(value.part(contents.offset, contents.of_type)));
            }
            Plan::Coroutine => self.open_coroutine(part, of_type, values)?,
            Plan::Array(element, count) => self.push_each(to(value.part(0, element)), count, values),
            Plan::Boxed(of_type) => {
                self.follow(to(Value { address: values.memory.word(value.address)?, of_type }))
            }
            Plan::BoxedSlice(of_type) => {
                let (first, count) = values.behind_slice_pointer(value, of_type)?;
                self.followed.insert(first).then(|| self.push_each(to(first), count, values));
            }
            Plan::BoxedDyn => {
                let (address, of_type, _) = self.dynamic.behind(value, values)?;
                self.follow(to(Value { address, of_type }));
            }
            Plan::Counted(_) => {
                let counts = values.pointer(value).and_then(|(pointer, _)| values.memory.word(pointer))?;
                self.follow_counted(counts, to(values.reach(value, &[Pointee])?), values)?;
            }
            Plan::CountedDyn => {
                let (counts, of_type, alignment) = self.dynamic.behind(value, values)?;
                let address = counts.wrapping_add(stdlib::COUNTS_BYTES.max(alignment));
                self.follow_counted(counts, to(Value { address, of_type }), values)?;
            }
            Plan::Collection(layout) => self.follow_items(part, layout, values),
        }
        Some(())
    }

    fn open_coroutine(
        &mut self,
        mut part: Part,
        of_type: &Type,
        values: &mut Values<'_, '_, '_>,
    ) -> Option<()> {
        let variant = values.variant(part.value.address, of_type)?;
        let has_begun = Some(variant.chosen_by?).filter(|tag| *tag == 0 || *tag >= rustc::FIRST_AWAIT)? != 0;
        let variables = part.value.part(0, variant.contents.of_type);
        if has_begun {
            self.frames.push((part.value, part.frame));
            part.frame = Some(self.frames.len() as u32 - 1);
            part.is_frame_doubtful |= std::mem::take(&mut part.is_doubtful);
        }
        let (has_moved_one, all) =
            (has_begun && values.has_moved_one(variables), values.types.get(variables.of_type));
        for member in all.members().iter().take(values.count_of_variables(of_type, variant)) {
            let is_doubtful = part.is_doubtful || has_moved_one && &*member.name != rustc::AWAITED;
            self.push(Part { value: variables.part(member.offset, member.of_type), is_doubtful, ..part });
        }
        Some(())
    }

    fn push_each(&mut self, first: Part, count: u64, values: &mut Values<'_, '_, '_>) {
        let each =
            values.each(first.value.address, first.value.of_type, count.min(self.most_parts as u64 + 1));
        each.for_each(|value| self.push(Part { value, ..first }));
    }

    /// `counts` is the address of the `Arc`'s count of owners.
    fn follow_counted(&mut self, counts: u64, part: Part, values: &mut Values<'_, '_, '_>) -> Option<()> {
        let met = *self.pointers_to.entry(counts).and_modify(|met| *met += 1).or_insert(1);
        match values.memory.word(counts).filter(|owners| (1..MAX_OWNERS).contains(owners))? {
            owners if owners == met => self.follow(part),
            _ => self.put_off(part),
        }
        Some(())
    }
}

impl Part {
    /// `App.pool`: the struct and the member that it is kept in.
    pub(crate) fn field(&self, values: &mut Values<'_, '_, '_>) -> Option<String> {
        let (of_type, index) = self.field?;
        let of_type = values.types.get(of_type);
        Some(format!("{}.{}", of_type.name.rsplit("::").next()?, of_type.members().get(index as usize)?.name))
    }
}
