//! Filling a profile's tables without repeats.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Function, Location, Mapping, Profile};

/// Each method returns the index of its value in the profile, adding it if it is new.
#[derive(Default)]
pub(crate) struct ProfileBuilder {
    mappings: Table<Mapping>,
    functions: Table<Function>,
    locations: Table<Location>,
}

impl ProfileBuilder {
    pub(crate) fn mapping(&mut self, mapping: Mapping) -> u32 {
        self.mappings.index(mapping)
    }

    pub(crate) fn function(&mut self, function: Function) -> u32 {
        self.functions.index(function)
    }

    pub(crate) fn location(&mut self, location: Location) -> u32 {
        self.locations.index(location)
    }

    /// `profile` with these tables in place of its own.
    pub(crate) fn finish(self, profile: Profile) -> Profile {
        Profile {
            mappings: self.mappings.into_values(),
            functions: self.functions.into_values(),
            locations: self.locations.into_values(),
            ..profile
        }
    }
}

struct Table<T>(HashMap<T, u32>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Table<T> {
    fn index(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn into_values(self) -> Vec<T> {
        let mut entries: Vec<(T, u32)> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|(_, index)| *index);
        entries.into_iter().map(|(value, _)| value).collect()
    }
}
