//! The loaded modules, made ready for unwinding.

use std::ops::Deref;
use std::sync::Arc;

use super::cache::TablesId;
use crate::target::{CodeMap, Image};

/// Never changes once made, so a signal handler can use it while libraries come and go.
pub(crate) struct Modules {
    code: Arc<CodeMap>,
    pub(super) id: TablesId,
}

impl Modules {
    /// What `target` has loaded now.
    pub(crate) fn of(target: &dyn Image) -> Arc<Self> {
        Self::new(target.code())
    }

    /// Only what is never unloaded, which takes no copies of tables.
    pub(crate) fn permanent(target: &dyn Image) -> Arc<Self> {
        Self::new(Arc::new(target.code().permanent()))
    }

    /// Returns these same modules, unless libraries were loaded or unloaded since.
    pub(crate) fn refreshed(self: &Arc<Self>, target: &dyn Image) -> Arc<Self> {
        let code = target.code();
        if Arc::ptr_eq(&code, &self.code) { Arc::clone(self) } else { Self::new(code) }
    }

    pub(crate) fn new(code: Arc<CodeMap>) -> Arc<Self> {
        Arc::new(Self { code, id: TablesId::new() })
    }
}

impl Deref for Modules {
    type Target = CodeMap;

    fn deref(&self) -> &CodeMap {
        &self.code
    }
}
