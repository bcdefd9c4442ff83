//! The flags that pick a part of a profile.

use super::CommandResult;
use super::arguments::{Part, Selection};
use crate::model::note::{Portion, ViewNote};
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
            let portion = Portion { kind, kept: profile.total(), all };
            profile.notes.push(ViewNote::Focused { texts: self.focus.clone(), portion }.into());
        }
        for text in &self.hide {
            profile
                .notes
                .push(ViewNote::Hidden { text: text.clone(), is_found: profile.mentions(text) }.into());
        }
        if !self.hide.is_empty() {
            profile.hide(&self.hide);
        }
        if self.lines
            && profile.locations.iter().flat_map(|location| &location.lines).all(|line| line.line == 0)
        {
            profile.notes.push(ViewNote::NoLines.into());
        }
        Ok(())
    }
}
