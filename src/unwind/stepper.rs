//! One step of a walk, from a frame to its caller. Safe in a signal handler.

use super::cache::{Cache, TablesId};
use super::cursor::{Cursor, FullFrame};
use super::rules::{Offsets, Row, Rule};
use super::{End, MAX_FRAMES, Modules, by_code, live_entry, signal_frame, vdso_aarch64};
use crate::model::Tid;
use crate::sys::native::Registers;
use crate::sys::native::all_registers::{AllRegisters, Cpu, UNKNOWN};
use crate::sys::native::loader::sightings::Sighting;
use crate::target::sighted_address;

/// What a step has found out about the frame that it left.
pub(crate) struct Step {
    /// What stands for the frame in a stack of addresses.
    pub(crate) address: u64,
    /// The walk cannot go on. Unless the frame is the root, the cursor is still on it.
    pub(crate) end: Option<End>,
    /// The step depends only on `address`, the frame's stack pointer and frame pointer, and the words that it read.
    pub(crate) is_repeatable: bool,
}

/// Takes the steps of one walk.
pub(crate) struct Stepper<'a> {
    cpu: Cpu,
    modules: &'a Modules,
    cache: &'a mut Cache,
    /// Set if a thread walks its own stack, whose libraries are loaded at this very moment.
    caller: Option<Tid>,
    /// The last two libraries from `dlopen` that the walk has been in.
    recent: [Option<Sighting>; 2],
}

impl<'a> Stepper<'a> {
    pub(crate) fn new(modules: &'a Modules, cache: &'a mut Cache) -> Self {
        Self::for_cpu(Cpu::THIS, modules, cache)
    }

    pub(super) fn for_cpu(cpu: Cpu, modules: &'a Modules, cache: &'a mut Cache) -> Self {
        Self { cpu, modules, cache, caller: None, recent: [None, None] }
    }

    /// For the stack of the calling thread, which is `caller`. Addresses in libraries that can be
    /// unloaded are given as [`sighted_address`].
    pub(crate) fn of_own_stack(self, caller: Tid) -> Self {
        Self { caller: Some(caller), ..self }
    }

    /// A number that differs between different sets of unwind tables.
    pub(crate) fn generation(&self) -> u64 {
        self.modules.generation()
    }

    /// What [`Step::address`] would be for a frame at `address` that is in a library from `dlopen`.
    #[inline]
    pub(crate) fn sighted(&mut self, address: u64) -> Option<u64> {
        let of = |library: &Sighting| sighted_address(library.index, address.wrapping_sub(library.bias));
        match &self.recent[0] {
            Some(library) if library.mapped.contains(&address) => Some(of(library)),
            _ => self.sighting(address).as_ref().map(of),
        }
    }

    /// A constant outside tests, so that the code for the other processor is left out.
    #[inline(always)]
    fn cpu(&self) -> Cpu {
        if cfg!(test) { self.cpu } else { Cpu::THIS }
    }

    /// Moves the cursor to the frame's caller.
    #[inline(always)]
    pub(crate) fn step(&mut self, cursor: &mut Cursor, read: &mut impl FnMut(u64) -> Option<u64>) -> Step {
        let address = cursor.address;
        match self.cache.get(address, self.modules.id) {
            Some(Rule::Plain(offsets)) => self.step_by_offsets(address, offsets, cursor, read),
            _ => self.step_slowly(cursor, read),
        }
    }

    #[inline(always)]
    fn step_by_offsets(
        &self,
        address: u64,
        offsets: Offsets,
        cursor: &mut Cursor,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let sp = cursor.sp;
        let end = match cursor.caller_by(self.cpu(), offsets, read) {
            // A coroutine's stack may end in a zero. An interrupted frame that finds one has a wrong table.
            Some([0, ..]) => Some(if cursor.is_at_call { End::Root } else { End::Stuck }),
            caller => caller.and_then(|caller| cursor.move_up(caller)).map_or(Some(End::Stuck), |()| None),
        };
        let is_repeatable = cursor.sp >= sp && offsets.return_address != Offsets::IN_REGISTER;
        Step { address, end, is_repeatable }
    }

    #[inline(never)]
    fn step_slowly(&mut self, cursor: &mut Cursor, mut read: &mut dyn FnMut(u64) -> Option<u64>) -> Step {
        let (cpu, (address, rule)) = (self.cpu(), self.rule_at(cursor.address));
        let ended = |end| Step { address, end: Some(end), is_repeatable: false };
        if matches!(rule, Rule::Signal | Rule::Missing)
            && let Some(interrupted) = signal_frame::interrupted(cpu, cursor.sp, read)
        {
            // No call stands before this return address, so the frame is named by the address itself.
            let address = address.wrapping_add(cursor.is_at_call.into());
            let end = cursor.move_to(cpu, interrupted).map_or(Some(End::Stuck), |()| None);
            return Step { address, end, is_repeatable: false };
        }
        #[cfg(target_arch = "x86_64")]
        let rule = if rule == Rule::Missing { self.rule_by_way_out(address, cursor, read) } else { rule };
        let moved = match rule {
            Rule::Plain(offsets) => return self.step_by_offsets(address, offsets, cursor, &mut read),
            Rule::Root => return Step { is_repeatable: true, ..ended(End::Root) },
            Rule::Damaged => None,
            Rule::Missing => match self.caller_without_table(cursor, read) {
                Some(caller) => cursor.move_up(caller).map(|()| cursor.forget_other_registers(cpu)),
                None if by_code::is_after_clone(self.modules, cursor) => return ended(End::Root),
                None => return ended(End::Unknown),
            },
            Rule::Signal | Rule::Complex => {
                self.caller_in_full(cursor, read).and_then(|caller| cursor.move_to(cpu, caller))
            }
        };
        moved.map_or(ended(End::Stuck), |()| Step { address, end: None, is_repeatable: false })
    }

    /// The caller's return address, stack pointer and frame pointer.
    fn caller_without_table(
        &mut self,
        cursor: &Cursor,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<[u64; 3]> {
        if self.cpu() == Cpu::Aarch64
            && let Some([return_address, fp]) = vdso_aarch64::way_out(self.modules, cursor, read)
        {
            let (_, rule) = self.rule_at(return_address.wrapping_sub(1));
            return Some([return_address, vdso_aarch64::callers_sp(cursor, fp, rule)?, fp]);
        }
        by_code::caller(self.modules, cursor, read)
    }

    /// What the instructions say of a frame without a table, if a call stands before the return address that they lead to.
    /// `recorded` is the frame's address as [`rule_at`](Self::rule_at) gives it.
    #[cfg(target_arch = "x86_64")]
    fn rule_by_way_out(
        &mut self,
        recorded: u64,
        cursor: &Cursor,
        mut read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Rule {
        let modules = self.modules;
        let is_sound = |rule: &Rule| match rule {
            Rule::Plain(offsets) => {
                cursor.caller_by(Cpu::X86_64, *offsets, &mut read).is_some_and(|[caller, sp, _]| {
                    super::instructions_x86_64::Callee::before(modules, &**modules, caller).is_some()
                        || signal_frame::interrupted(Cpu::X86_64, sp, &mut read).is_some()
                })
            }
            _ => true,
        };
        let is_asked = self.cpu() == Cpu::X86_64 && !by_code::is_after_clone(modules, cursor);
        let found = is_asked.then(|| super::way_out_x86_64::rule(modules, cursor.address, cursor.is_at_call));
        let Some(rule) = found.flatten().filter(is_sound) else { return Rule::Missing };
        self.cache.put(
            recorded,
            if recorded == cursor.address { modules.id } else { TablesId::SIGHTED },
            rule,
        );
        rule
    }

    /// Evaluates the frame's rules. If they need a register that plain steps do not follow, the earlier steps are first
    /// taken again with all registers.
    fn caller_in_full(
        &mut self,
        cursor: &Cursor,
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Option<FullFrame> {
        let cpu = self.cpu();
        let mut up = |frame: FullFrame| self.row_at(frame.address()).ok()?.caller(&frame, read);
        up(cursor.as_known(cpu)).or_else(|| {
            let steps = Some(cursor.steps_since_full).filter(|steps| (1..=MAX_FRAMES).contains(steps))?;
            (0..=steps).try_fold(cursor.full, |frame, _| up(frame))
        })
    }

    /// The frames of an earlier walk, with the registers that the functions inside each have saved.
    pub(super) fn with_saved_registers(
        &mut self,
        frames: &[Registers],
        read: &mut dyn FnMut(u64) -> Option<u64>,
    ) -> Vec<AllRegisters> {
        let mut caller = None::<FullFrame>;
        let each = |frame: &Registers| {
            let mut registers = AllRegisters::from(Registers { lr: UNKNOWN, ..*frame });
            let saved = caller
                .filter(|caller| caller.registers.sp() == frame.sp)
                .map(|caller| caller.registers.values);
            for (value, saved) in registers.values.iter_mut().zip(saved.into_iter().flatten()) {
                *value = if *value == UNKNOWN { saved } else { *value };
            }
            let whole = FullFrame { registers, is_at_call: false };
            caller = self.row_at(frame.pc).ok().and_then(|row| row.caller(&whole, read));
            registers
        };
        frames.iter().map(each).collect()
    }

    /// The address as it is recorded, and its rule.
    fn rule_at(&mut self, address: u64) -> (u64, Rule) {
        if let Some(rule) = self.cache.get(address, self.modules.id) {
            return (address, rule);
        }
        let (key, tables) = match self.sighted(address) {
            Some(sighted) => (sighted, TablesId::SIGHTED),
            None if self.modules.find(address).is_some() => (address, self.modules.id),
            // This result is not cached, as a library may yet be loaded here.
            None => return (address, Rule::Missing),
        };
        let rule = self.cache.get(key, tables).unwrap_or_else(|| {
            let rule = self.row_at(address).map_or_else(|rule| rule, |row| row.summary());
            self.cache.put(key, tables, rule);
            rule
        });
        (key, rule)
    }

    /// The library that holds `address` just now, unless that is a module which is never unloaded.
    fn sighting(&mut self, address: u64) -> Option<Sighting> {
        let caller = self.caller?;
        if let Some(library) = self.recent.iter().flatten().find(|library| library.mapped.contains(&address))
        {
            return Some(library.clone());
        } else if self.modules.find(address).is_some_and(|loaded| loaded.permanent) {
            return None;
        }
        let library = self.cache.libraries.identify(caller, address)?;
        self.recent = [Some(library.clone()), self.recent[0].take()];
        Some(library)
    }

    /// The error is the rule for an address that has no row.
    fn row_at(&mut self, address: u64) -> Result<Row<'_>, Rule> {
        let (cpu, modules, sighting) = (self.cpu(), self.modules, self.sighting(address));
        let Cache { context, entry: room, .. } = &mut *self.cache;
        let (loaded, bias) = match sighting {
            Some(library) => match modules.sighted(library.index).and_then(|number| modules.numbered(number))
            {
                Some(loaded) => (loaded, library.bias),
                None => {
                    let entry = live_entry::fetch(modules, library.eh_frame_hdr, address, room);
                    return Row::at(cpu, entry.ok_or(Rule::Missing)?, address, context).ok_or(Rule::Damaged);
                }
            },
            None => modules.find(address).map(|loaded| (loaded, loaded.bias)).ok_or(Rule::Missing)?,
        };
        let in_file = address.wrapping_sub(bias);
        match loaded.tables.as_ref().map(|tables| tables.entry_for(in_file)) {
            Some(Ok(entry)) => Row::at(cpu, entry, in_file, context).ok_or(Rule::Damaged),
            Some(Err(gimli::Error::NoUnwindInfoForAddress)) | None => {
                Err(if loaded.starts_the_process(in_file) { Rule::Root } else { Rule::Missing })
            }
            Some(Err(_)) => Err(Rule::Damaged),
        }
    }
}
