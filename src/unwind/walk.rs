//! Walking a stack by its unwind tables. All but the constructors is safe in a signal handler.

use std::ops::Range;

use framehop::{FrameAddress, UnwindRegsNative, Unwinder as _};

use super::Modules;
use super::storage::FixedStorage;
use crate::sys::native::Registers;

pub(crate) const MAX_FRAMES: usize = 1024;
/// The room that a walk needs: its frames and `CUT`.
pub(crate) const MAX_WORDS: usize = MAX_FRAMES + 1;

/// Unwind rules by address. One of framehop's caches has 509 places, too few for a large program,
/// and a miss costs as much as 50 hits. So the addresses are spread over several.
pub(crate) struct Cache {
    parts: Vec<framehop::CacheNative<FixedStorage>>,
    #[cfg(outside)]
    checked: super::foreign_rules::Checked,
}

impl Cache {
    /// The first two walkers of a pool do nearly all of its work, so only they get much room.
    pub(crate) fn new(place_in_pool: usize) -> Self {
        Self {
            parts: (0..if place_in_pool < 2 { 8 } else { 1 })
                .map(|_| framehop::CacheNative::new_in())
                .collect(),
            #[cfg(outside)]
            checked: Default::default(),
        }
    }

    /// For a walk that is made once.
    pub(crate) fn small() -> Self {
        Self::new(usize::MAX)
    }

    fn part(&mut self, address: u64) -> Option<&mut framehop::CacheNative<FixedStorage>> {
        // The length is a power of two.
        let index =
            (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize & self.parts.len().wrapping_sub(1);
        self.parts.get_mut(index)
    }
}

/// One frame, and the registers in it.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub(super) address: FrameAddress,
    pub(super) registers: UnwindRegsNative,
}

impl Cursor {
    pub(crate) fn new(at: Registers) -> Self {
        #[cfg(target_arch = "x86_64")]
        let registers = UnwindRegsNative::new(at.pc, at.sp, at.fp);
        // User addresses have 48 bits; above them may be a pointer's signature.
        #[cfg(target_arch = "aarch64")]
        let registers = UnwindRegsNative::new_with_ptr_auth_mask(
            framehop::aarch64::PtrAuthMask(u64::MAX >> 16),
            at.lr,
            at.sp,
            at.fp,
        );
        Self { address: FrameAddress::InstructionPointer(at.pc), registers }
    }

    #[inline]
    pub(crate) fn registers(&self) -> Registers {
        #[cfg(target_arch = "x86_64")]
        let fp = self.registers.bp();
        #[cfg(target_arch = "aarch64")]
        let fp = self.registers.fp();
        Registers { pc: self.address.address_for_lookup(), sp: self.registers.sp(), fp, lr: 0 }
    }
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Root,
    /// There was no room for more frames.
    Full,
    /// The code is in no module with unwind tables. Guessing at frame pointers there could skip
    /// frames unnoticed.
    Unknown,
    /// The last frame could not be unwound; the cursor is still on it.
    Stuck,
}

/// Takes the steps of one walk.
pub(crate) struct Stepper<'a> {
    modules: &'a Modules,
    cache: &'a mut Cache,
    /// The code of the last frame's module.
    known: Range<u64>,
}

impl<'a> Stepper<'a> {
    pub(crate) fn new(modules: &'a Modules, cache: &'a mut Cache) -> Self {
        Self { modules, cache, known: 0..0 }
    }

    /// It differs between different sets of unwind tables.
    pub(crate) fn generation(&self) -> u64 {
        self.modules.generation()
    }

    /// Moves the cursor to the frame's caller, or says why the walk ends here.
    #[inline]
    pub(crate) fn step(
        &mut self,
        cursor: &mut Cursor,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), End> {
        let (modules, address) = (self.modules, cursor.address.address_for_lookup());
        if !self.known.contains(&address) {
            let loaded = modules.find(address).filter(|loaded| loaded.has_tables());
            self.known = loaded.ok_or(End::Unknown)?.code.clone();
        }
        #[cfg(outside)]
        if modules.is_foreign && self.cache.checked.is_refused(modules, address) {
            return Err(End::Unknown);
        }
        let (cache, mut read) =
            (self.cache.part(address).ok_or(End::Stuck)?, |address| read(address).ok_or(()));
        let caller = modules.unwinder.unwind_frame(cursor.address, &mut cursor.registers, cache, &mut read);
        cursor.address =
            caller.or(Err(End::Stuck))?.and_then(FrameAddress::from_return_address).ok_or(End::Root)?;
        Ok(())
    }
}

/// Writes addresses to `out`, the innermost first, and returns how many.
pub(crate) fn walk(
    modules: &Modules,
    cache: &mut Cache,
    cursor: &mut Cursor,
    read: &mut impl FnMut(u64) -> Option<u64>,
    out: &mut [u64],
) -> (usize, End) {
    let mut stepper = Stepper::new(modules, cache);
    for (index, slot) in out.iter_mut().enumerate() {
        *slot = cursor.address.address_for_lookup();
        if let Err(end) = stepper.step(cursor, read) {
            return (index + 1, end);
        }
    }
    (out.len(), End::Full)
}
