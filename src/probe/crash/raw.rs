//! The raw report: a whole snapshot file that has offsets where names will be.
//! All but the constructor runs in the handler.

use std::fmt::{self, Display, Write};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::buffer::{Buffer, Printable, Quoted};
use super::cause::{self, Cause};
use super::fault::Fault;
use super::file::{self, Destination, Time};
use super::raw_threads::ThreadWriter;
use super::{RawReport, panics};
use crate::model::ThreadName;
use crate::model::crash::LoadedModule;
use crate::probe::labels;
use crate::probe::own_stack::OwnStack;
use crate::sys::native::memory::Pages;
use crate::sys::native::task;
use crate::sys::{process, read_clock, thread};
use crate::target::{CUT, this_process};
use crate::unwind::{Cache, DeepStack, Modules};

/// Room for the deepest stack in files with the longest names. Untouched pages cost nothing.
const TEXT_BYTES: usize = 512 << 10;
/// The CPU time for the walk. What is left of a deeper stack is walked when the names are added.
const WALK_TIME: Duration = Duration::from_millis(25);
/// How long a forked child may walk its stack. This is generous, as nobody will walk that stack again.
const CHILDS_WALK_TIME: Duration = Duration::from_secs(1);
/// How many frames stderr gets when no names come.
const PLAIN_FRAMES: usize = 8;

/// Each module's code, bias and file name.
pub(super) type Files = [(Range<u64>, u64, String)];

/// The parts of the report that are known before a crash. Each is a run of JSON fields.
pub(crate) struct KnownParts {
    /// The text from the start of the file up to `pid`.
    pub(crate) head: String,
    /// The fields that follow `crash`.
    pub(crate) tail: String,
    /// The notes and the end of the file: for a report with only the failing thread, with some threads, and with all.
    pub(crate) notes: [String; 3],
}

/// What [`Writer::write`] has made.
pub(super) struct Written {
    pub(super) report: RawReport,
    /// The first line for stderr, and the rest for when no names come.
    pub(super) headline: &'static str,
    pub(super) plain_lines: &'static str,
}

pub(super) struct Writer {
    place: Destination,
    pid: u32,
    known: KnownParts,
    /// The list of modules, in JSON.
    listed: String,
    /// Only the modules that were loaded with the program. Others may be gone at the crash, and their tables would need
    /// copies.
    modules: Arc<Modules>,
    files: Vec<(Range<u64>, u64, String)>,
    cache: Cache,
    abort_message: u64,
}

/// One crash, as far as it is known in the handler.
struct Facts<'a> {
    fault: &'a Fault,
    signal: &'a str,
    cause: &'a str,
    message: Option<Printable<'a>>,
    stack: &'a DeepStack,
    thread: Printable<'a>,
    millis: u64,
}

impl Writer {
    pub(super) fn new(
        place: Destination,
        known: KnownParts,
        mut listed: Vec<LoadedModule>,
    ) -> io::Result<Self> {
        file::share_with_children();
        let modules = Modules::permanent(&*this_process());
        listed.retain(|module| modules.find(module.start.0).is_some());
        let file = |module: &LoadedModule| {
            module.to_module().map(|module| (module.code_in_memory(), module.bias, module.file_name()))
        };
        let lines = listed.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            place,
            pid: std::process::id(),
            known,
            listed: format!("[\n      {}\n    ]", lines.join(",\n      ")),
            files: listed.iter().filter_map(file).collect(),
            modules,
            cache: Cache::small(),
            abort_message: cause::find_abort_message(),
        })
    }

    /// Room for the texts that `write` makes.
    pub(super) fn make_room(&self) -> io::Result<Pages> {
        Pages::new(TEXT_BYTES + self.known.tail.len() + self.listed.len())
    }

    /// False in the child of a `fork`, which has none of our threads.
    pub(super) fn is_in_its_process(&self) -> bool {
        self.pid == std::process::id()
    }

    pub(super) fn walk(&mut self, fault: &Fault) -> DeepStack {
        let (from, now) =
            (fault.start_of_walk(), || read_clock(libc::CLOCK_THREAD_CPUTIME_ID).unwrap_or_default());
        let time = if self.is_in_its_process() { WALK_TIME } else { CHILDS_WALK_TIME };
        let (mut stack, deadline) = (OwnStack::above(from.sp()), now() + time);
        DeepStack::walk(&self.modules, &mut self.cache, from, &mut |address| stack.read(address), || {
            now() < deadline
        })
    }

    pub(super) fn is_inside(&self, stack: &DeepStack, function: *const ()) -> bool {
        /// musl's `abort` has no unwind table. It is longer than this, and raises its signal sooner.
        const START_BYTES: u64 = 64;
        let function = function.addr() as u64;
        stack.addresses().iter().take(64).any(|address| match self.modules.function_start(*address) {
            Some(start) => start == function,
            None => {
                address.wrapping_sub(function) < START_BYTES
                    && self.modules.function_start(function).is_none()
            }
        })
    }

    /// Writes the file, with only the failing thread. `signal` is the one that ends the process.
    pub(super) fn write(
        &self,
        fault: &Fault,
        signal: i32,
        stack: &DeepStack,
        room: &'static mut [u8],
    ) -> Written {
        let Self { place, pid: parent, known: KnownParts { head, tail, notes }, listed, files, .. } = self;
        let (mut buffer, pid) = (Buffer::new(room), std::process::id());
        let (name, mut message) = (ThreadName(task::own_name()), [0; panics::MAX_BYTES]);
        let cause = Cause {
            fault,
            lacks_memory: self.is_inside(stack, std::alloc::handle_alloc_error as *const ()),
            is_in_abort: self.is_inside(stack, libc::abort as *const ()),
            abort_message: self.abort_message,
        };
        let facts = Facts {
            fault,
            signal: signal_hook::low_level::signal_name(signal).unwrap_or_default(),
            cause: buffer.text(|out| cause.write(out)),
            message: cause.panic_message(&mut message),
            stack,
            thread: Printable(name.bytes().unwrap_or_default()),
            millis: read_clock(libc::CLOCK_REALTIME).unwrap_or_default().as_millis() as u64,
        };
        let forked_from = Some(*parent).filter(|parent| *parent != pid);
        let file_name = buffer.text(|out| write!(out, "{}", place.file_name(facts.millis, pid)));
        let json = buffer.text(|out| {
            out.write_str(head)?;
            facts.write_json(forked_from, files, out)?;
            write!(out, "    \"modules\": {listed}\n  }},{tail}")?;
            let peak = process::peak_rss().unwrap_or_default();
            write!(
                out,
                ",\n  \"memory\": {{\"peak_rss_bytes\": {peak}}},\n  \"state\": {{}},\n  \"errors\": {{}},\n"
            )?;
            out.write_str(&notes[0])
        });
        let written = place.write(file_name, |out| out.write_str(json));
        if written.is_ok() && forked_from.is_some() {
            place.roll_children(facts.millis, pid);
        }
        let headline = buffer.text(|out| {
            let Facts { thread, signal, cause, .. } = &facts;
            writeln!(
                out,
                "sigdump: {} (pid {pid}) crashed in thread {thread} with {signal}: {cause}",
                place.service
            )
        });
        let plain_lines = buffer.text(|out| {
            for address in stack.addresses().iter().take(PLAIN_FRAMES) {
                writeln!(out, "sigdump:     {}", offset(files, *address))?;
            }
            let directory = Printable(place.directory.as_os_str().as_encoded_bytes());
            match written {
                Ok(()) => writeln!(out, "sigdump: for the names, run: sigdump show {directory}/{file_name}"),
                Err(error) => {
                    let kind = io::Error::from(error).kind();
                    writeln!(out, "sigdump: cannot write the report to {directory} (SIGDUMP_DIR): {kind}")
                }
            }
        });
        let unsaid = (!file::has_stderr()).then_some(headline);
        let report = RawReport {
            json,
            file_name,
            is_written: written.is_ok(),
            registers: fault.start_of_walk(),
            thread: name,
            unsaid,
        };
        Written { report, headline, plain_lines }
    }

    /// Writes the file again, with the threads that have halted. If that fails, the first one stays.
    pub(super) fn add_threads(&mut self, report: &RawReport, stack: &DeepStack, are_all: bool) {
        let Self {
            place,
            known: KnownParts { notes: [alone, some, all], .. },
            listed,
            modules,
            cache,
            files,
            ..
        } = self;
        let Some(start) = report.json.strip_suffix(alone.as_str()).filter(|_| report.is_written) else {
            return;
        };
        let _ = place.write(report.file_name, |out| {
            writeln!(out, "{start}  \"modules\": {listed},")?;
            ThreadWriter::new(modules, cache, files).write(stack.addresses(), out)?;
            out.write_str(if are_all { all } else { some })
        });
    }
}

/// `shop+0x1a2b`, which `addr2line` takes.
pub(super) fn offset(files: &Files, address: u64) -> impl Display {
    fmt::from_fn(move |f| match files.iter().find(|(code, ..)| code.contains(&address)) {
        Some((_, bias, name)) => {
            write!(f, "{}+{:#x}", Printable(name.as_bytes()), address.wrapping_sub(*bias))
        }
        None if address == CUT => f.write_str("[truncated]"),
        None => f.write_str("[unknown]"),
    })
}

/// Writes a field of `crash` that is a list or an object, with an item on each line.
fn write_items<T>(
    out: &mut dyn Write,
    (name, [open, close]): (&str, [char; 2]),
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut dyn Write, T) -> fmt::Result,
) -> fmt::Result {
    write!(out, "    \"{name}\": {open}")?;
    for (index, item) in items.enumerate() {
        out.write_str(if index == 0 { "\n      " } else { ",\n      " })?;
        write(out, item)?;
    }
    writeln!(out, "\n    {close},")
}

impl Facts<'_> {
    /// Writes the fields of `Header` from `pid` on, and the fields of `Crash` up to `modules`.
    fn write_json(&self, forked_from: Option<u32>, files: &Files, out: &mut dyn Write) -> fmt::Result {
        let Self { fault, signal, stack, .. } = *self;
        let (cause, tid) = (Quoted(self.cause), thread::current_id().unwrap_or_default());
        writeln!(out, ",\n  \"pid\": {},", std::process::id())?;
        writeln!(out, "  \"time\": \"{}\",", Time(self.millis, ["-", ":"]))?;
        writeln!(out, "  \"trigger\": \"{signal}\",\n  \"crash\": {{")?;
        writeln!(out, "    \"summary\": {cause},\n    \"named\": false,")?;
        forked_from.map_or(Ok(()), |parent| writeln!(out, "    \"forked_from\": {parent},"))?;
        writeln!(out, "    \"cause\": {cause},")?;
        self.message.iter().try_for_each(|message| writeln!(out, "    \"message\": {},", Quoted(message)))?;
        writeln!(out, "    \"signal\": \"{signal}\",\n    \"code\": {},", fault.info.si_code)?;
        fault.address().map_or(Ok(()), |address| writeln!(out, "    \"address\": \"{address:#x}\","))?;
        writeln!(out, "    \"tid\": {tid},\n    \"thread\": {},", Quoted(&self.thread))?;
        write_items(out, ("labels", ['{', '}']), labels::of_thread(tid).set().iter(), |out, label| {
            write!(out, "{}: {}", Quoted(&label.key), Quoted(&label.value))
        })?;
        write_items(out, ("stack", ['[', ']']), stack.addresses().iter(), |out, address| {
            write!(out, "{{\"function\": {}}}", Quoted(offset(files, *address)))
        })?;
        if let Some((Range { start, end }, count)) = stack.recursion {
            let cycle = format_args!("{{\"start\": {start}, \"end\": {end}}}");
            writeln!(
                out,
                "    \"recursion\": {{\"count\": {count}, \"stack\": {cycle}, \"addresses\": {cycle}}},"
            )?;
        }
        write_items(out, ("addresses", ['[', ']']), stack.addresses().iter(), |out, address| {
            write!(out, "\"{address:#x}\"")
        })?;
        write_items(out, ("registers", ['{', '}']), fault.all_registers(), |out, (name, value)| {
            write!(out, "\"{name}\": \"{value:#x}\"")
        })
    }
}
