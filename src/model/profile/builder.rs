//! Filling a profile's tables without repeats.

use std::collections::HashMap;
use std::hash::Hash;

use super::{Function, Location, Mapping, Profile};
use crate::model::order::Order;

/// Each method returns the index of its value in the profile, adding it if it is new.
#[derive(Default)]
pub(crate) struct ProfileBuilder {
    mappings: Distinct<Mapping>,
    functions: Distinct<Function>,
    locations: Distinct<Location>,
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

    /// Copies the tables of `profile`, and returns where each of its locations went.
    #[cfg(any(feature = "cli", feature = "http"))]
    pub(crate) fn adopt(&mut self, profile: &Profile) -> Vec<u32> {
        let mappings = Vec::from_iter(profile.mappings.iter().map(|mapping| self.mapping(mapping.clone())));
        let functions =
            Vec::from_iter(profile.functions.iter().map(|function| self.function(function.clone())));
        let line = |line: &super::Line| super::Line { function: functions[line.function as usize], ..*line };
        let location = |location: &Location| {
            self.location(Location {
                mapping: location.mapping.map(|mapping| mappings[mapping as usize]),
                address: location.address,
                lines: location.lines.iter().map(line).collect(),
            })
        };
        profile.locations.iter().map(location).collect()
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

struct Distinct<T>(HashMap<T, u32>);

impl<T> Default for Distinct<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Distinct<T> {
    fn index(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn into_values(self) -> Vec<T> {
        let mut entries: Vec<(T, u32)> = self.0.into_iter().collect();
        entries.order_by_key(|(_, index)| *index);
        entries.into_iter().map(|(value, _)| value).collect()
    }
}
