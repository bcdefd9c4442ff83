//! The forms of a dump's `trigger`.
//!
//! A panic's message can hold secrets. The private file has it, and the log and listings do not.

const PANIC: &str = "panic";
const BEFORE_MESSAGE: &str = ": ";

/// `place` is empty or begins with a space.
pub(crate) fn of_panic(place: &str, message: &str) -> String {
    format!("{PANIC}{place}{BEFORE_MESSAGE}{message}")
}

pub(crate) fn is_panic(trigger: &str) -> bool {
    trigger.starts_with(PANIC)
}

/// Any trigger, as it may be shown outside its file.
pub(crate) fn public_part(trigger: &str) -> &str {
    trigger.split_once(BEFORE_MESSAGE).filter(|_| is_panic(trigger)).map_or(trigger, |(start, _)| start)
}

/// Whether the service has asked for the dump by itself, as something was wrong.
pub(crate) fn is_automatic(trigger: &str) -> bool {
    is_panic(trigger) || ["rule ", "heartbeat "].iter().any(|start| trigger.starts_with(start))
}
