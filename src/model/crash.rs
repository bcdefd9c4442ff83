//! The `crash` object of a crash report, which is otherwise a snapshot.
//!
//! The signal handler writes it first, with offsets for names. Names are added afterwards, by the dying
//! process if it can, or else by the next one or the command.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Address, Module, Symbol};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Crash {
    /// The cause and the place, in one line.
    pub(crate) summary: String,
    /// Whether `stack` has all the names and lines that the program's files give.
    pub(crate) named: bool,
    /// The process that started sigdump, if a forked child of it crashed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) forked_from: Option<u32>,
    /// What went wrong, in words.
    pub(crate) cause: String,
    /// The message of the panic that ended in the abort. It may hold the host's data, so only the file has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    /// The signal that ended the process, such as `SIGSEGV`.
    pub(crate) signal: String,
    /// The signal's `si_code`.
    pub(crate) code: i32,
    /// The address that faulted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    pub(crate) tid: i32,
    /// The failing thread's name.
    pub(crate) thread: String,
    /// The failing thread's labels.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) labels: BTreeMap<String, String>,
    /// The failing thread's functions, the innermost first. A recursion's cycle stands in it once.
    pub(crate) stack: Vec<Symbol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) recursion: Option<Recursion>,
    /// The stack before it had names: each frame's address in memory, inside its instruction.
    pub(crate) addresses: Vec<Address>,
    pub(crate) registers: BTreeMap<String, String>,
    pub(crate) modules: Vec<LoadedModule>,
}

/// A part of a stack that stands for `count` rounds of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recursion {
    pub(crate) count: u64,
    /// The cycle's places in `stack`.
    pub(crate) stack: Range<usize>,
    /// The cycle's places in `addresses`.
    pub(crate) addresses: Range<usize>,
}

/// A file of code, and where it was in memory.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct LoadedModule {
    pub(crate) path: String,
    pub(crate) build_id: String,
    /// The span of its code.
    pub(crate) start: Address,
    pub(crate) end: Address,
    /// What was added to the file's addresses.
    pub(crate) bias: Address,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) executable: bool,
    /// Tells a replaced file from the loaded one where there is no build id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) inode: Option<u64>,
}

/// The causes that more than one step knows of.
pub(crate) const ABORT: &str = "abort";
pub(crate) const FAILED_ALLOCATION: &str = "failed allocation: more memory was asked for than could be had";
pub(crate) const STACK_OVERFLOW: &str = "stack overflow";

/// For a file's `threads`. In a raw report with very many, a thread may only name an earlier one that has the same
/// stack.
#[cfg(any(native, feature = "cli"))]
pub(crate) fn fill_in_shared_stacks(threads: &mut [super::snapshot::Thread]) {
    let mut stacks = std::collections::HashMap::new();
    for thread in threads {
        match thread.same_stack_as.take().and_then(|earlier| stacks.get(&earlier)).cloned() {
            Some(stack) => (thread.stack, thread.evidence.addresses) = stack,
            None => _ = stacks.insert(thread.tid, (thread.stack.clone(), thread.evidence.addresses.clone())),
        }
    }
}

impl LoadedModule {
    pub(crate) fn new(module: &Module, bias: u64) -> Self {
        let in_memory = |address: u64| Address(address.wrapping_add(bias));
        Self {
            path: module.path.to_string_lossy().into_owned(),
            build_id: module.build_id_hex(),
            start: in_memory(module.code.start),
            end: in_memory(module.code.end),
            bias: Address(bias),
            executable: module.is_executable,
            inode: module.inode,
        }
    }

    /// `None` if someone has spoilt it.
    pub(crate) fn to_module(&self) -> Option<Module> {
        let bias = self.bias.0;
        let byte = |at: usize| u8::from_str_radix(self.build_id.get(at..at + 2)?, 16).ok();
        Some(Module {
            path: self.path.clone().into(),
            is_executable: self.executable,
            build_id: (0..self.build_id.len()).step_by(2).map(byte).collect::<Option<_>>()?,
            inode: self.inode,
            code: self.start.0.wrapping_sub(bias)..self.end.0.wrapping_sub(bias),
            code_offset: 0,
            bias,
        })
    }
}

impl Module {
    /// The span of its code, where it was first seen loaded.
    pub(crate) fn code_in_memory(&self) -> Range<u64> {
        self.code.start.wrapping_add(self.bias)..self.code.end.wrapping_add(self.bias)
    }
}
