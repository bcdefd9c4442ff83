//! What a sample says of whom it was taken for: its thread's name, a tenant, a route.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::ThreadName;
use crate::model::order::Order;

/// One key with one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Label {
    pub(crate) key: Arc<str>,
    pub(crate) value: Arc<str>,
    /// Set, though perhaps empty, where another tool's file has a number. `value` is then its digits.
    pub(crate) unit: Option<Arc<str>>,
}

impl Label {
    pub(crate) fn new(key: impl Into<Arc<str>>, value: impl Into<Arc<str>>) -> Self {
        Self { key: key.into(), value: value.into(), unit: None }
    }
}

/// Labels in the order of their keys, cheap to clone. Only in other tools' files can a key come twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Labels(Arc<[Label]>);

impl Labels {
    /// The key of the thread's name.
    pub(crate) const THREAD: &str = "thread";
    /// In a `retained` profile, the key of the keeper's subject.
    pub(crate) const KEEPER: &str = "keeper";
    /// Stands for the values that are past a limit.
    pub(crate) const OTHER: &str = "[other]";

    #[cfg(any(feature = "itimer", test))]
    pub(crate) fn of_thread(name: ThreadName) -> Self {
        Self::default().on_thread(name)
    }

    /// These labels and the thread's name, unless they have a `thread` of their own.
    pub(crate) fn on_thread(&self, name: ThreadName) -> Self {
        let name = name.bytes().filter(|_| self.thread().is_none());
        let thread = name.map(|name| Label::new(Self::THREAD, String::from_utf8_lossy(name)));
        self.iter().cloned().chain(thread).collect()
    }

    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Label> {
        self.0.iter()
    }

    pub(crate) fn get(&self, key: &str) -> Option<&Arc<str>> {
        self.iter().find(|label| *label.key == *key).map(|label| &label.value)
    }

    pub(crate) fn thread(&self) -> Option<&Arc<str>> {
        self.get(Self::THREAD)
    }

    /// Whether the thread has the name of one of sigdump's. A profile that was read back tells no more.
    pub(crate) fn is_on_our_thread(&self) -> bool {
        self.thread().is_some_and(|name| name.starts_with("sigdump-"))
    }

    /// The labels in the form that JSON holds them.
    pub(crate) fn to_map(&self) -> BTreeMap<String, String> {
        self.iter().map(|label| (label.key.to_string(), label.value.to_string())).collect()
    }
}

impl FromIterator<Label> for Labels {
    fn from_iter<I: IntoIterator<Item = Label>>(labels: I) -> Self {
        let mut labels = Vec::from_iter(labels);
        labels.order();
        labels.dedup();
        Self(labels.into())
    }
}

/// `route=/pay, tenant=acme`. The text is not escaped.
impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.iter().map(|Label { key, value, .. }| format!("{key}={value}"));
        f.write_str(&Vec::from_iter(pairs).join(", "))
    }
}
