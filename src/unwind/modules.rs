//! The loaded modules, made ready for unwinding.

use std::ops::Deref;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Unwinder as _};

use super::storage::FixedStorage;
use crate::sys::native::loader::Bytes;
use crate::target::{CodeMap, Image};

/// Never changes once made, so a signal handler can use it while libraries come and go.
pub(crate) struct Modules {
    code: Arc<CodeMap>,
    pub(super) unwinder: framehop::UnwinderNative<Bytes, FixedStorage>,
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

    /// The same value, unless libraries were loaded or unloaded since.
    pub(crate) fn refreshed(self: &Arc<Self>, target: &dyn Image) -> Arc<Self> {
        let code = target.code();
        if Arc::ptr_eq(&code, &self.code) { Arc::clone(self) } else { Self::new(code) }
    }

    pub(crate) fn new(code: Arc<CodeMap>) -> Arc<Self> {
        let mut unwinder = framehop::UnwinderNative::new();
        let span = |(address, bytes): &(u64, Bytes)| Some(*address..address + bytes.len() as u64);
        for loaded in &code.loaded {
            let Some(tables) = &loaded.tables else { continue };
            let sections = ExplicitModuleSectionInfo {
                base_svma: 0,
                text_svma: None,
                text: None,
                stubs_svma: None,
                stub_helper_svma: None,
                got_svma: None,
                unwind_info: None,
                eh_frame_svma: span(&tables.frames),
                eh_frame: Some(tables.frames.1.clone()),
                eh_frame_hdr_svma: span(&tables.index),
                eh_frame_hdr: Some(tables.index.1.clone()),
                debug_frame: None,
                text_segment_svma: None,
                text_segment: None,
            };
            unwinder.add_module(framehop::Module::new(
                String::new(),
                loaded.code.clone(),
                loaded.bias,
                sections,
            ));
        }
        Arc::new(Self { code, unwinder })
    }
}

impl Deref for Modules {
    type Target = CodeMap;

    fn deref(&self) -> &CodeMap {
        &self.code
    }
}
