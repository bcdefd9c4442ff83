//! A table that holds each value once.

use std::hash::Hash;

use foldhash::HashMap;

/// Numbers values from 0 in the order in which they first come. They should be cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Interner<T> {
    values: Vec<T>,
    numbers: HashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    pub(crate) fn find(&self, value: &T) -> Option<u32> {
        self.numbers.get(value).copied()
    }

    pub(crate) fn add(&mut self, value: &T) -> u32 {
        self.find(value).unwrap_or_else(|| {
            let number = self.values.len() as u32;
            self.values.push(value.clone());
            self.numbers.insert(value.clone(), number);
            number
        })
    }

    pub(crate) fn values(&self) -> &[T] {
        &self.values
    }
}
