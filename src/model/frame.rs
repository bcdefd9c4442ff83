//! A frame in one word, which keeps its meaning after its library is unloaded.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::sys::fork::PerProcess;
use crate::sys::sync::Lock;

/// A file of code, wherever and however often it was loaded.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub(crate) path: PathBuf,
    pub(crate) is_executable: bool,
    pub(crate) build_id: Vec<u8>,
    /// Tells a replaced file from the loaded one where there is no build id.
    pub(crate) inode: Option<u64>,
    /// The span of its code, in the file's addresses.
    pub(crate) code: Range<u64>,
    pub(crate) code_offset: u64,
}

impl Module {
    pub(crate) fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub(crate) fn build_id_hex(&self) -> String {
        self.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// The module's number in frames, or `None` once 65,000 different files have been seen.
    pub(crate) fn register(self, bias: u64) -> Option<u16> {
        let mut registry = REGISTRY.get().lock();
        let index = registry.modules.intern(self, usize::from(NAMED) - 1)?;
        if index == registry.biases.len() {
            registry.biases.push(bias);
        }
        u16::try_from(index + 1).ok()
    }
}

/// A function, and the place in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Symbol {
    pub(crate) function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) line: Option<u32>,
}

impl Symbol {
    pub(crate) fn bare(function: impl Into<String>) -> Self {
        Self { function: function.into(), file: None, line: None }
    }
}

/// The top 16 bits say what the other 48 are: an address in no module (0), an address in the file
/// of a registered module, the number of a ready-made symbol, or a marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Frame(u64);

const NAMED: u16 = u16::MAX - 1;
const MARKER: u16 = u16::MAX;
const MARKERS: [&str; 7] =
    ["[unknown]", "[truncated]", "[unsampled]", "[overflow]", "[running]", "[waiting]", "[unreadable]"];
const LOW: u64 = (1 << 48) - 1;

/// What a frame stands for.
pub(crate) enum Origin {
    /// `address` is the file's; `bias` is where the module was first seen loaded.
    Code {
        module: Arc<Module>,
        bias: u64,
        address: u64,
    },
    Named(Symbol),
}

impl Frame {
    /// Code in no module that we know.
    pub(crate) const UNKNOWN: Self = Self::new(MARKER, 0);
    /// The root of a stack that was cut short.
    pub(crate) const TRUNCATED: Self = Self::new(MARKER, 1);
    /// What was spent but not seen.
    pub(crate) const UNSAMPLED: Self = Self::new(MARKER, 2);
    /// What was seen after a table was full.
    pub(crate) const OVERFLOW: Self = Self::new(MARKER, 3);
    /// The two roots of a wall profile.
    pub(crate) const RUNNING: Self = Self::new(MARKER, 4);
    pub(crate) const WAITING: Self = Self::new(MARKER, 5);
    /// The stack of a waiting thread that we may not read.
    pub(crate) const UNREADABLE: Self = Self::new(MARKER, 6);

    /// `address` is the file's, and lies inside the instruction: one less than a return address.
    pub(crate) const fn new(module: u16, address: u64) -> Self {
        Self((module as u64) << 48 | address & LOW)
    }

    /// A frame that another profiler has named already.
    #[cfg(feature = "itimer")]
    pub(crate) fn named(symbol: Symbol) -> Self {
        let index = REGISTRY.get().lock().symbols.intern(symbol, 1 << 17);
        index.map_or(Self::OVERFLOW, |index| Self::new(NAMED, index as u64))
    }

    pub(crate) fn module(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub(crate) fn address(self) -> u64 {
        self.0 & LOW
    }

    pub(crate) fn origin(self) -> Origin {
        let registry = REGISTRY.get().lock();
        let address = self.address();
        let origin = match self.module() {
            MARKER => MARKERS.get(address as usize).map(|name| Origin::Named(Symbol::bare(*name))),
            NAMED => {
                registry.symbols.values.get(address as usize).map(|symbol| Origin::Named((**symbol).clone()))
            }
            number => usize::from(number).checked_sub(1).and_then(|index| {
                let (module, bias) = (registry.modules.values.get(index)?, registry.biases.get(index)?);
                Some(Origin::Code { module: Arc::clone(module), bias: *bias, address })
            }),
        };
        origin.unwrap_or_else(|| Origin::Named(Symbol::bare(MARKERS[0])))
    }
}

static REGISTRY: PerProcess<Lock<Registry>> = PerProcess::new();

#[derive(Default)]
struct Registry {
    modules: Numbered<Module>,
    biases: Vec<u64>,
    symbols: Numbered<Symbol>,
}

struct Numbered<T> {
    values: Vec<Arc<T>>,
    numbers: HashMap<Arc<T>, usize>,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: HashMap::new() }
    }
}

impl<T: Eq + Hash> Numbered<T> {
    fn intern(&mut self, value: T, limit: usize) -> Option<usize> {
        let next = self.values.len();
        self.numbers.get(&value).copied().or_else(|| {
            (next < limit).then(|| {
                let value = Arc::new(value);
                self.values.push(Arc::clone(&value));
                self.numbers.insert(value, next);
                next
            })
        })
    }
}
