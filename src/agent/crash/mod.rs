//! Crash reports, apart from what the signal handler does: making ready, adding to the raw report, and
//! telling of it at the next start.

mod finish;
mod last_run;
mod names;

use std::sync::Arc;

use serde_json::json;

pub(crate) use finish::finish_if_asked;
#[cfg(feature = "cli")]
pub(super) use names::name;
#[cfg(feature = "cli")]
pub(crate) use names::name_file;

use super::triggers::Stop;
use super::{Core, logger};
use crate::collect::failed_thread;
use crate::model::note::Missing;
use crate::model::snapshot::FORMAT;
use crate::model::{Note, Notes};
use crate::probe::crash::{self, Destination, KnownParts};
use crate::render::json_layout::write_fields;
use crate::sys::{self, descriptors::on_private_thread};

/// The service runs whether or not its crashes can be reported.
pub(crate) fn start(core: &Arc<Core>) -> Option<Stop> {
    last_run::tell(core);
    if !core.settings.on_crash {
        return None;
    }
    if let Err(error) = on_private_thread(|| arm(core)) {
        logger::warn(format_args!("a crash would leave no report: {error}"));
        return None;
    }
    Some(Box::new(|_| {
        crash::wait_for_the_end();
        crash::disarm();
    }))
}

fn arm(core: &Core) -> std::io::Result<()> {
    let (settings, policy) = (&core.settings, &core.store.policy);
    let place = Destination {
        directory: policy.directory.clone(),
        is_default: policy.is_default,
        file_mode: policy.file_mode,
        directory_mode: policy.directory_mode,
        history_size: policy.history_size,
        service: core.store.service.clone(),
    };
    let (mut head, mut tail) = (b"{".to_vec(), Vec::new());
    write_fields(
        &json!({ "format": FORMAT, "service": settings.service, "hostname": sys::hostname() }),
        &mut head,
    )?;
    write_fields(
        &json!({ "labels": settings.labels, "own_crates": settings.own, "findings": [] }),
        &mut tail,
    )?;
    let text = |json: Vec<u8>| String::from_utf8_lossy(&json).into_owned();
    let ending = |missing: &[Missing]| {
        let mut json = Vec::new();
        write_fields(&Notes(missing.iter().cloned().map(Note::from).collect()), &mut json)?;
        std::io::Result::Ok(format!("{}\n}}\n", text(json).trim_start_matches('\n')))
    };
    let notes = [
        ending(&[Missing::OtherThreadsOfCrash])?,
        ending(&[Missing::SomeThreadsOfCrash, Missing::TasksAndStateOfCrash])?,
        ending(&[Missing::TasksAndStateOfCrash])?,
    ];
    crash::arm(place, KnownParts { head: text(head), tail: text(tail), notes }, failed_thread::modules())
}

/// Keeps a panic's message for the report, in case the panic ends in an abort.
pub(crate) fn note_panic(info: &std::panic::PanicHookInfo<'_>) {
    let message = crate::model::text::panic_message(info.payload());
    // std raises these panics in response to an earlier panic, whose message says more.
    if !["panic in a function that cannot unwind", "panic in a destructor during cleanup"].contains(&message)
    {
        let location = info.location().map(ToString::to_string).unwrap_or_default();
        crash::panics::note(&location, &crate::model::text::shorten(message, 300));
    }
}
