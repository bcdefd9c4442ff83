//! Turns samples into a profile's files, its `.meta.json` and its lines in the log.

use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::judged_profile::judged_profile;
use super::observer::Beginning;
use super::settings::Settings;
use super::{Core, Delivery, Named, log_findings};
use crate::agent::logger;
use crate::model::error::{Context, Error, Result};
use crate::model::profile::Profile;
use crate::model::{Capture, Counts};
use crate::model::{Dump, Format, Mode, Status, text};
use crate::render::{About, OWN_FACT};
use crate::store::{Draft, META_EXTENSION, Meta, Name, Published};
use crate::sys::resident;

/// What becomes of a profile that the dump directory does not take.
#[derive(Clone)]
pub(crate) enum WithoutDisk {
    /// The profile is refused. If the lack of space is known in advance, no sampling is done.
    Fail,
    /// The profile's findings and hottest functions are still logged, and then it fails.
    Log,
    /// The client gets these formats from memory. They are file extensions, as for [`Delivery`].
    Copy(Vec<String>),
}

/// What a profile came to.
pub(super) enum Outcome {
    Stored(Dump),
    Unstored(Delivery),
}

impl Outcome {
    pub(super) fn into_dump(self) -> Dump {
        match self {
            Self::Stored(dump) | Self::Unstored(Delivery { dump, .. }) => dump,
        }
    }

    /// Opens the files of a stored profile that have these `extensions`.
    pub(super) fn deliver(self, extensions: &[String]) -> Result<Delivery> {
        match self {
            Self::Stored(dump) => Delivery::of_stored(dump, extensions),
            Self::Unstored(delivery) => Ok(delivery),
        }
    }
}

/// A profile that stands in the history as running.
pub(super) struct Report<'a> {
    core: &'a Core,
    name: Name,
    meta: Meta,
    /// The profile's `.meta.json`, whose lock tells other processes that we are alive. `None` if it could not be
    /// written.
    running: Option<Published>,
    without_disk: WithoutDisk,
    /// Set for a profile that samples from now on.
    pub(super) beginning: Option<Beginning>,
}

impl<'a> Report<'a> {
    pub(super) fn open(
        core: &'a Core,
        mode: Mode,
        duration: Duration,
        trigger: &str,
        without_disk: WithoutDisk,
    ) -> Result<Self> {
        let begun = core.store.begin(Some(mode)).and_then(|(name, draft)| {
            let running = write_meta(&Meta::running(&name, trigger, duration), draft);
            Ok((name, Some(running.context(core.store.writing())?)))
        });
        let (name, running) = match (begun, &without_disk) {
            (Ok(begun), _) => begun,
            (Err(error), WithoutDisk::Fail) => return Err(error),
            (Err(error), _) => {
                logger::warn(format_args!(
                    "{trigger}: {error}; the profile's findings will be logged all the same"
                ));
                (core.store.unused_name(Some(mode)), None)
            }
        };
        let meta = Meta::running(&name, trigger, duration);
        Ok(Self { core, name, meta, running, without_disk, beginning: None })
    }

    pub(super) fn dump(&self, files: Vec<PathBuf>) -> Dump {
        self.meta.clone().into_dump(&self.name, files)
    }

    /// Records the failure in the history, and hands it back.
    pub(super) fn fail(mut self, error: Error) -> Error {
        self.meta.files.clear();
        if self.close(Status::Failed, error.to_string()).is_err() {
            // Left as it is, it would say that the process died. The log has the true cause.
            self.running.iter().for_each(|running| drop(std::fs::remove_file(&running.path)));
        }
        if self.running.is_some() {
            self.core.roll(&self.name);
        }
        error
    }

    /// Names and renders on the worker, so that dumps take their memory one after another.
    pub(super) fn finish_on_worker_thread(self, capture: Capture) -> Result<Outcome> {
        resident::on_worker_thread(resident::LARGE_WORK_TIMEOUT, logger::handed_over(|| self.write(capture)))
    }

    fn write(mut self, capture: Capture) -> Result<Outcome> {
        let mode = capture.mode;
        if let Err(error) = super::session::budget().admit_rendering() {
            return Err(self.fail(error));
        }
        let Named { profile, counts } = judged_profile(self.core, capture, self.beginning);
        log_findings(&profile.findings);
        let about = about(&self.core.settings, mode, &self.meta.trigger, &profile, counts);

        self.meta.sampled_from = profile.started.map(text::time);
        self.meta.duration_seconds = profile.duration.as_millis() as f64 / 1e3;
        (self.meta.samples, self.meta.lost_samples, self.meta.truncated_samples) =
            (Some(counts.taken), Some(counts.lost), Some(counts.truncated));
        self.meta.findings.clone_from(&profile.findings);
        self.meta.files =
            self.core.settings.formats.iter().map(|format| self.name.file(format.extension())).collect();
        let mut files = Vec::new();
        let written = write_formats(self.core, &self.name, &profile, &about, &mut files)
            .and_then(|()| self.close(Status::Finished, crate::render::sentences(&profile.notes).join("; ")));
        if written.is_ok() {
            self.core.roll(&self.name);
            // The log names the file that people open, and the others by their endings.
            let formats = &self.core.settings.formats;
            let main = formats.iter().position(|format| *format == Format::Html).unwrap_or(0);
            let others = formats
                .iter()
                .enumerate()
                .filter(|(at, _)| *at != main)
                .map(|(_, format)| format!(" and .{}", format.extension()));
            files.get(main).inspect(|path| {
                logger::info(format_args!("wrote {}{}: {counts}", path.display(), others.collect::<String>()))
            });
        }
        // This is logged even when the disk is full, because the log is then all that the operator gets.
        profile.notes.iter().for_each(logger::warn);
        let hottest = profile.hottest(&about.own, 5);
        if let Some(keepers) = profile.describe_keepers() {
            logger::block(&keepers);
        } else if !hottest.is_empty() {
            let kind = profile.shown_type();
            let heading = format!("hottest functions, of {} {}:", kind.show(profile.total()), kind.name);
            logger::block(&[heading].into_iter().chain(hottest).collect::<Vec<_>>());
        }
        let Err(error) = written else {
            let dump = self.dump(files);
            self.core.tell_of(&dump, &profile.findings);
            return Ok(Outcome::Stored(dump));
        };
        files.iter().for_each(|file| drop(std::fs::remove_file(file)));
        let (dump, without_disk) = (self.dump(Vec::new()), self.without_disk.clone());
        let error = self.fail(error);
        let WithoutDisk::Copy(extensions) = without_disk else { return Err(error) };
        logger::error(format_args!("the {mode} profile is not stored: {error}"));
        let formats = extensions
            .iter()
            .filter_map(|wanted| Format::ALL.into_iter().find(|format| format.extension() == wanted));
        let render = |format: Format| {
            let mut bytes = Vec::new();
            format.write(&profile, &about, &mut bytes).map(|()| bytes).context("render the profile")
        };
        Ok(Outcome::Unstored(Delivery::of_unstored(
            dump,
            &error,
            formats.map(render).collect::<Result<_>>()?,
        )))
    }

    fn close(&mut self, status: Status, message: String) -> Result<()> {
        self.meta.status = status;
        self.meta.finished = Some(text::time(SystemTime::now()));
        self.meta.message = Some(message).filter(|message| !message.is_empty());
        let draft = self.core.store.draft(&self.name, META_EXTENSION)?;
        write_meta(&self.meta, draft).map(drop).context(self.core.store.writing())
    }
}

fn write_meta(meta: &Meta, mut draft: Draft) -> std::io::Result<Published> {
    draft.write_all((serde_json::to_string_pretty(meta)? + "\n").as_bytes())?;
    draft.publish()
}

pub(super) fn write_formats(
    core: &Core,
    name: &Name,
    profile: &Profile,
    about: &About,
    published: &mut Vec<PathBuf>,
) -> Result<()> {
    let store = &core.store;
    let write = |format: &Format| {
        let mut draft = store.draft(name, format.extension())?;
        let mut out = BufWriter::with_capacity(64 << 10, &mut draft);
        format.write(profile, about, &mut out).and_then(|()| out.flush()).context(store.writing())?;
        drop(out);
        Ok(draft)
    };
    for draft in core.settings.formats.iter().map(write).collect::<Result<Vec<Draft>>>()? {
        published.push(draft.publish().context(store.writing())?.path);
    }
    Ok(())
}

/// What a report says of where and when `profile` was taken.
pub(crate) fn about(
    settings: &Settings,
    mode: Mode,
    trigger: &str,
    profile: &Profile,
    counts: Counts,
) -> About {
    let kind = profile.shown_type();
    let mut total = kind.show(profile.total());
    if matches!(mode, Mode::Cpu | Mode::Itimer) && !profile.duration.is_zero() {
        total += &format!(" ({:.2} cores)", profile.total() as f64 / profile.duration.as_nanos() as f64);
    }
    let rate = profile.period.as_ref().and_then(|(kind, period)| match kind.unit.as_str() {
        "nanoseconds" => Some(format!("{:.0} Hz", 1e9 / *period as f64)),
        "bytes" => Some(format!("one in {}", kind.show(*period))),
        _ => None,
    });
    let facts = [
        ("started", profile.started.map(text::time)),
        ("duration", (!mode.is_immediate()).then(|| text::duration(profile.duration))),
        (kind.name.as_str(), Some(total)),
        ("samples", Some(samples_fact(profile, counts))),
        ("rate", rate),
        ("trigger", Some(trigger.to_owned())),
        (OWN_FACT, (!settings.own.is_automatic()).then(|| settings.own.to_string())),
        ("pid", Some(settings.subject.pid().to_string())),
    ];
    let facts = facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    About {
        title: format!("{}: {mode} profile", settings.service),
        own: settings.own.clone(),
        facts: facts.chain(settings.labels.clone()).collect(),
    }
}

/// Says how many samples a profile has. The value `samples` counts sampling periods: one late signal stands for
/// several, and `[unsampled]` has some too. If that total differs from the number of samples taken, both are given.
fn samples_fact(profile: &Profile, counts: Counts) -> String {
    let column = profile.types.iter().position(|kind| kind.name == "samples");
    let total = column.map(|at| profile.samples.iter().map(|sample| sample.values[at].unsigned_abs()).sum());
    match total.filter(|total| *total != counts.taken) {
        Some(taken) => {
            format!("{} (weighted; {} taken)", Counts { taken, ..counts }, text::count(counts.taken))
        }
        None => counts.to_string(),
    }
}
