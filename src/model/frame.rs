//! A frame in one word, which keeps its meaning after its library is unloaded.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::Interner;

/// A file of code, wherever and however often it was loaded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Module {
    pub(crate) path: PathBuf,
    pub(crate) is_executable: bool,
    pub(crate) build_id: Vec<u8>,
    /// Tells a replaced file from the loaded one where there is no build id.
    pub(crate) inode: Option<u64>,
    /// The span of its code, in the file's addresses.
    pub(crate) code: Range<u64>,
    pub(crate) code_offset: u64,
    /// What was added to the file's addresses where it was first seen loaded.
    pub(crate) bias: u64,
}

impl Module {
    pub(crate) fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Whether this is the code that the kernel maps into every process, for calls such as `clock_gettime`.
    pub(crate) fn is_vdso(&self) -> bool {
        self.file_name().starts_with("linux-vdso")
    }

    pub(crate) fn build_id_hex(&self) -> String {
        self.build_id.iter().map(|byte| format!("{byte:02x}")).collect()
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

    /// The module of a frame that is shown as `module+0xaddress`.
    pub(crate) fn unnamed_module(&self) -> Option<&str> {
        self.function.rsplit_once("+0x").map(|(module, _)| module)
    }
}

/// The top 16 bits say what the other 48 are: an address in no module (0), an address in the file
/// of a module, the number of a ready-made symbol, or a marker. A [`FrameTable`] tells which is which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Frame(u64);

const NAMED: u16 = u16::MAX - 1;
const MAX_NAMED: usize = 1 << 17;
const MARKER: u16 = u16::MAX;
const MARKERS: [&str; 6] =
    ["[unknown]", "[truncated]", "[unsampled]", "[overflow]", "[unreadable]", "[ready]"];
const LOW: u64 = (1 << 48) - 1;

/// What a frame stands for.
pub(crate) enum Origin<'a> {
    /// `address` is the file's.
    Code {
        module: &'a Arc<Module>,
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
    /// The stack of a waiting thread that we may not read.
    pub(crate) const UNREADABLE: Self = Self::new(MARKER, 4);
    /// Time in which a thread was ready to run, but had no core.
    pub(crate) const READY: Self = Self::new(MARKER, 5);

    /// `address` is the file's, and lies inside the instruction: one less than a return address.
    pub(crate) const fn new(module: u16, address: u64) -> Self {
        Self((module as u64) << 48 | address & LOW)
    }

    pub(crate) fn module(self) -> u16 {
        (self.0 >> 48) as u16
    }

    pub(crate) fn address(self) -> u64 {
        self.0 & LOW
    }

    /// Whether its name came with it, rather than from a module's file.
    pub(super) fn is_named(self) -> bool {
        self.module() == NAMED
    }
}

/// What the frames of one capture or thread dump stand for.
#[derive(Clone, Debug, Default)]
pub(crate) struct FrameTable {
    /// Module `n` is at `n - 1`. A target never changes a module's number, so its later tables
    /// begin with its earlier ones.
    pub(crate) modules: Vec<Arc<Module>>,
    named: Interner<Arc<Symbol>>,
    /// What was left out when the frames were captured. It becomes a note of their names.
    pub(crate) left_out: Option<super::note::Missing>,
}

impl FrameTable {
    /// How many modules frames can tell apart.
    pub(crate) const MAX_MODULES: usize = NAMED as usize - 1;

    pub(crate) fn new(modules: Vec<Arc<Module>>) -> Self {
        Self { modules, ..Self::default() }
    }

    /// The frame for a function that another profiler has named already.
    pub(crate) fn add_named(&mut self, symbol: Symbol) -> Frame {
        if self.named.values().len() >= MAX_NAMED {
            return Frame::OVERFLOW;
        }
        Frame::new(NAMED, self.named.add(&Arc::new(symbol)).into())
    }

    pub(crate) fn origin(&self, frame: Frame) -> Origin<'_> {
        let address = frame.address();
        let origin = match frame.module() {
            MARKER => MARKERS.get(address as usize).map(|name| Origin::Named(Symbol::bare(*name))),
            NAMED => {
                self.named.values().get(address as usize).map(|symbol| Origin::Named(Symbol::clone(symbol)))
            }
            number => usize::from(number)
                .checked_sub(1)
                .and_then(|index| self.modules.get(index))
                .map(|module| Origin::Code { module, address }),
        };
        origin.unwrap_or_else(|| Origin::Named(Symbol::bare(MARKERS[0])))
    }
}
