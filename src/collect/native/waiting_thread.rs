//! One look at one thread that may be waiting.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Frame, ThreadState};
use crate::sys::native::task::Blocked;
use crate::sys::thread::Tid;
use crate::target::Live;
use crate::unwind::WaitingWalker;

pub(super) enum Look {
    /// The thread runs, is ready to, or ran while we looked.
    Running,
    /// The stack stays true for as long as the thread's CPU clock stands still.
    Waiting(Blocked, Arc<[Frame]>),
    /// The thread waits, but its stack cannot be read, for this reason.
    Unreadable(String),
    Gone,
}

/// `clock` is the thread's CPU time, read just before.
pub(super) fn look(target: &dyn Live, walker: &mut WaitingWalker, tid: Tid, clock: Duration) -> Look {
    let seen =
        target.blocked(tid).and_then(|blocked| blocked.map(|at| Ok((at, walker.walk(&at)?))).transpose());
    match (seen, target.cpu_time(tid)) {
        (_, None) => Look::Gone,
        (Ok(Some((at, _))), _) if at.sp == 0 => Look::Gone,
        (Ok(Some((at, frames))), Some(now)) if now == clock => Look::Waiting(at, frames),
        (Ok(_), _) => Look::Running,
        (Err(error), _) => match target.name_and_state(tid) {
            Ok((_, ThreadState::Running)) => Look::Running,
            Ok((_, ThreadState::Exited)) => Look::Gone,
            _ if error.kind() == io::ErrorKind::PermissionDenied => Look::Unreadable(
                "waiting threads cannot be read, as the process is not dumpable (after setuid, or with file \
                 capabilities); call prctl(PR_SET_DUMPABLE, 1), or set SIGDUMP_SIGNAL_WAITING=true"
                    .to_owned(),
            ),
            _ => Look::Unreadable(format!(
                "waiting threads cannot be read ({error}); SIGDUMP_SIGNAL_WAITING=true wakes them instead"
            )),
        },
    }
}
