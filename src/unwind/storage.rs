//! How much room the unwinder has for working out one frame's rule. It never allocates more.

use framehop::{AllocationPolicy, MustNotAllocateDuringUnwind};
use framehop_gimli::{Reader, ReaderOffset, Register, RegisterRule, UnwindContextStorage, UnwindTableRow};

/// A signal's frame saves the most: 18 registers on x86-64, and 33 on aarch64. framehop's own choice has room
/// for 192, which doubles the size of every cache.
const MOST_SAVED_REGISTERS: usize = 64;

pub(super) struct FixedStorage;

impl<Offset: ReaderOffset> UnwindContextStorage<Offset> for FixedStorage {
    type Rules = [(Register, RegisterRule<Offset>); MOST_SAVED_REGISTERS];
    type Stack = [UnwindTableRow<Offset, Self>; 4];
}

impl AllocationPolicy for FixedStorage {
    type GimliUnwindContextStorage<Offset: ReaderOffset> = Self;
    type GimliEvaluationStorage<R: Reader> =
        <MustNotAllocateDuringUnwind as AllocationPolicy>::GimliEvaluationStorage<R>;
}
