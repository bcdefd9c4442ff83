//! The flags that pick a part of a profile.

use super::CommandResult;
use super::arguments::{Part, Selection};
use crate::model::profile::Profile;

impl Part {
    /// Applies `--from`, `--to` and `--label` to each profile. Their notes say what was left out.
    pub(super) fn narrow(&self, profiles: &mut [&mut Profile]) -> CommandResult {
        profiles.iter_mut().try_for_each(|profile| self.time.narrow(profile))?;
        self.labels.narrow(profiles)
    }

    pub(super) fn is_all(&self) -> bool {
        self.labels.is_empty() && !self.time.is_given()
    }
}

impl Selection {
    /// Applies the [`Part`], `--focus` and `--hide`. The profile's notes say what was left out.
    pub(super) fn narrow(&self, profile: &mut Profile) -> CommandResult {
        self.part.narrow(&mut [profile])?;
        if !self.focus.is_empty() && !self.focus.iter().any(|text| profile.mentions(text)) {
            let texts = self.focus.join(" or ");
            return Err(format!(
                "no function or file contains {texts:?}; --focus takes plain text, not a pattern, and may be repeated"
            )
            .into());
        }
        if !self.focus.is_empty() {
            let (kind, all) = (profile.shown_type().clone(), profile.total());
            profile.focus(&self.focus);
            let (texts, kept, all) = (self.focus.join(" or "), kind.show(profile.total()), kind.show(all));
            profile.notes.push(format!("only the stacks with {texts} are shown, which are {kept} of {all}"));
        }
        for text in &self.hide {
            profile.notes.push(match profile.mentions(text) {
                true => format!("the functions with {text} are hidden, and their callers charged"),
                false => format!("nothing is hidden for {text}, which no function or file contains"),
            });
        }
        if !self.hide.is_empty() {
            profile.hide(&self.hide);
        }
        if self.lines
            && profile.locations.iter().flat_map(|location| &location.lines).all(|line| line.line == 0)
        {
            profile.notes.push(
                "this profile has no lines; they need debug information, and pprof's format".to_owned(),
            );
        }
        Ok(())
    }
}
