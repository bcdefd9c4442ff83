//! What a snapshot holds besides the state, without a file.

use crate::agent::Core;
use crate::model::snapshot::{Footer, Header, Threads};

impl Core {
    pub(crate) fn look(&self, trigger: &str) -> (Header, Footer) {
        let settings = &self.settings;
        let header = Header::read(&settings.service, trigger, &settings.labels, settings.extras);
        let mut footer = Footer { own_crates: settings.own.clone(), ..Footer::default() };
        match self.threads() {
            Ok(Threads { list, notes, findings }) => {
                (footer.threads, footer.notes, footer.findings) = (Some(list), notes, findings)
            }
            Err(error) => footer.notes.push(error.to_string()),
        }
        self.add_tasks(&mut footer);
        (header, footer)
    }
}
