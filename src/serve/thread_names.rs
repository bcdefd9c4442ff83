//! A bound on the thread names in what is pushed or scraped.
//!
//! Pyroscope and Parca make a series of each name, and a Pyroscope tenant may have 5,000 in all. A
//! service that numbers its threads would use them up.

use std::collections::HashSet;
use std::sync::Arc;

const MAX_NAMES: usize = 64;

/// The names that have been given out. None is forgotten, so a total under one never moves to another.
#[derive(Default)]
pub(super) struct ThreadNames(HashSet<Arc<str>>);

impl ThreadNames {
    /// `name`, or `[other]` for a new one once there are too many.
    pub(super) fn admit(&mut self, name: Arc<str>) -> Arc<str> {
        if self.0.len() < MAX_NAMES {
            self.0.insert(Arc::clone(&name));
        }
        if self.0.contains(&name) { name } else { "[other]".into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thread_names_are_capped_and_the_first_keep_theirs() {
        let mut names = ThreadNames::default();
        let pushed: HashSet<_> = (0..1000).map(|number| names.admit(format!("t{number}").into())).collect();
        assert_eq!(pushed.len(), MAX_NAMES + 1);
        assert_eq!([&*names.admit("t0".into()), &*names.admit("t999".into())], ["t0", "[other]"]);
    }
}
