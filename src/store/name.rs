//! `snapshot-<service>-<time>-<pid>`, `crash-<service>-<time>-<pid>` and `profile-<service>-<mode>-<time>-<pid>`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, NaiveDateTime, Utc};

use super::META_EXTENSION;
use crate::model::{Format, Kind, Mode};

const TIME: &str = "%Y%m%dT%H%M%S%.3fZ";
const MAX_SERVICE_BYTES: usize = 64;

/// What the files of one dump have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    pub(crate) service: String,
    pub(crate) kind: Kind,
    /// Only a profile has one.
    pub(crate) mode: Option<Mode>,
    pub(crate) time: SystemTime,
    pub(crate) pid: u32,
}

/// A service's name as it may stand in a file name. A name that has to be changed gets a hash of
/// the original, so that two services never share a history.
pub(super) fn file_safe(service: &str) -> String {
    let keep = |c: char| if c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.') { c } else { '_' };
    let safe = service.chars().map(keep).take(MAX_SERVICE_BYTES).collect::<String>().replace("..", "__");
    if safe == service {
        return safe;
    }
    let mut hash = flate2::Crc::new();
    hash.update(service.as_bytes());
    format!("{safe}_{:08x}", hash.sum())
}

impl Name {
    pub(super) fn new(service: &str, mode: Option<Mode>, time: SystemTime, pid: u32) -> Self {
        let millis = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let kind = if mode.is_some() { Kind::Profile } else { Kind::Snapshot };
        Self {
            service: service.to_owned(),
            kind,
            mode,
            time: UNIX_EPOCH + Duration::from_millis(millis),
            pid,
        }
    }

    pub(crate) fn file(&self, extension: &str) -> String {
        let (service, time, pid) = (&self.service, DateTime::<Utc>::from(self.time).format(TIME), self.pid);
        match self.mode {
            None if self.kind == Kind::Crash => format!("crash-{service}-{time}-{pid}.{extension}"),
            None => format!("snapshot-{service}-{time}-{pid}.{extension}"),
            Some(mode) => format!("profile-{service}-{mode}-{time}-{pid}.{extension}"),
        }
    }

    /// The name and extension of a file, if it is named exactly as we would name it.
    pub(crate) fn parse(file: &str) -> Option<(Self, &str)> {
        let (rest, end) = file.rsplit_once('-')?;
        let (pid, extension) = end.split_once('.')?;
        let (rest, time) = rest.rsplit_once('-')?;
        let is_format = Format::ALL.iter().any(|format| format.extension() == extension);
        let (kind, service, mode) = match rest.split_once('-')? {
            ("snapshot", service) if extension == "json" => (Kind::Snapshot, service, None),
            ("crash", service) if extension == "json" || is_format => (Kind::Crash, service, None),
            ("profile", rest) if extension == META_EXTENSION || is_format => {
                let (service, mode) = rest.rsplit_once('-')?;
                (Kind::Profile, service, Some(mode.parse().ok()?))
            }
            _ => return None,
        };
        let time = NaiveDateTime::parse_from_str(time, TIME).ok()?.and_utc().into();
        let name = Self { kind, ..Self::new(service, mode, time, pid.parse().ok()?) };
        (name.file(extension) == file).then_some((name, extension))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_service_gives_a_name_that_parses_back() {
        let mut random = fastrand::Rng::with_seed(7);
        let parts = ["a", "-", "cpu", ".", "..", "/", "\n", "é", "20261225T043151.123Z", "1"];
        for _ in 0..2000 {
            let service: String =
                (0..random.usize(1..12)).map(|_| parts[random.usize(..parts.len())]).collect();
            let mode = random.choice(Mode::ALL).filter(|_| random.bool());
            let time = UNIX_EPOCH + Duration::from_millis(random.u64(..1 << 42));
            let name = Name::new(&file_safe(&service), mode, time, random.u32(..));
            let name =
                if mode.is_none() && random.bool() { Name { kind: Kind::Crash, ..name } } else { name };
            let extension = if mode.is_some() { "pb.gz" } else { "json" };
            let file = name.file(extension);
            assert!(!file.contains(['/', '\n']) && !file.contains(".."), "{file}");
            assert_eq!(Name::parse(&file), Some((name, extension)));
        }
    }

    #[test]
    fn near_misses_are_foreign() {
        assert!(Name::parse("snapshot-a-20261225T043151.123Z-1.json").is_some());
        for file in [
            "snapshot-a-20261225T043151.123Z-1.json.bak",
            "snapshot-a-20261225T043151Z-1.json",
            "snapshot-a-20261225T043151.123Z-01.json",
            "profile-a-CPU-20261225T043151.123Z-1.html",
            "profile-a-cpu-20261225T043151.123Z-1.txt",
        ] {
            assert_eq!(Name::parse(file), None, "{file}");
        }
        assert_ne!(file_safe("日本"), file_safe("中国"));
    }
}
