//! Damaging a packed section behind its checksums, and asking all that can be asked of it. For tests and fuzzing.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::blocks::{RecordBlock, Section};
use super::format::Table;
use super::write::section::{PackedBlock, assemble};
use crate::layouts::rustc;
use crate::model::Module;
use crate::symbols::Program;
use crate::symbols::elf::{Elf, Rewritten};
use crate::symbols::module::{self, Depth};
use crate::symbols::reading::{Order, Reading};
use crate::symbols::types::{Form, TypeId, Types};
use crate::sys::time_limit::TimeLimit;

const ALLOWED_BYTES: usize = 8 << 20;
const MOST_TYPES: u32 = 2000;

/// The packed program at `path`, with one change to a block for each four bytes of `edits`.
pub(crate) fn damaged(path: &Path, edits: &[u8]) -> Option<Vec<u8>> {
    let file = Elf::open(path, &Reading::in_order(Order::Any, ALLOWED_BYTES))?;
    let (section, mut blocks) = (Section::open(&file).ok()?, Vec::new());
    for table in Table::ALL {
        let stored = section.table::<RecordBlock>(table).ok()?;
        for index in 0..stored.len() {
            blocks.push((table as usize, stored.key(index), stored.unpack(index).ok()?.0));
        }
    }
    for &[which, low, high, byte] in edits.as_chunks().0 {
        let count = blocks.len();
        let (_, key, bytes) = &mut blocks[usize::from(which >> 2) % count];
        let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len();
        match which & 3 {
            0 => *key = u64::from(byte) << (low % 64),
            1 => bytes[at] ^= 1 << (byte % 8),
            // A number of one byte stays so, and the message still parses.
            2 => bytes[at] = bytes[at] & 0x80 | byte & 0x7f,
            _ => bytes[at] = byte,
        }
    }
    let mut tables = vec![Vec::new(); Table::ALL.len()];
    blocks.iter().for_each(|(table, key, bytes)| tables[*table].push(PackedBlock::of_bytes(*key, bytes)));
    let mut out = Vec::new();
    Rewritten { program: &file, debug: None, added: (super::SECTION, &assemble(&tables)) }
        .write(&mut out)
        .ok()?;
    Some(out)
}

/// A line for each answer about the file's code, statics and types, and for each problem.
pub(crate) fn answers(path: &Path) -> Option<Vec<String>> {
    let file = Elf::open(path, &Reading::in_order(Order::Any, ALLOWED_BYTES))?;
    let (build_id, code) = (file.build_id()?, file.addresses_of(".text"));
    let module =
        Arc::new(Module { path: path.to_owned(), build_id, code: code.clone(), ..Module::default() });
    let addresses = Vec::from_iter(code.take(4096));
    let paths = || [path.to_owned()].into_iter();
    let found = module::read(&module, (paths, None), &addresses, Depth::DebugInformation, ALLOWED_BYTES);
    let mut lines = Vec::from_iter(found.symbols.iter().map(|symbols| {
        Vec::from_iter(symbols.iter().map(|symbol| {
            format!(
                "{} {}:{}",
                symbol.function,
                symbol.file.as_deref().unwrap_or_default(),
                symbol.line.unwrap_or(0)
            )
        }))
        .join(", ")
    }));
    lines.dedup();
    let program = Program::open(&*crate::target::this_process(), &module, ALLOWED_BYTES);
    program.with_types(TimeLimit::of(Duration::from_secs(3600)), |types| {
        lines.extend(types.map_or(Vec::new(), |types| of_types(types, &addresses)))
    });
    let problems = program.close().unwrap_or_else(|note| [note].into());
    lines.extend(found.notes.iter().chain(&problems).map(|note| format!("note: {note}")));
    Some(lines)
}

fn of_types(types: &mut Types<'_>, addresses: &[u64]) -> Vec<String> {
    let (mut lines, mut wanted) =
        (Vec::from_iter(types.crates(&|_, _| true).into_keys()), Vec::<TypeId>::new());
    for found in [
        types.statics(&|_, _| true),
        types.thread_locals(&|_, _| true),
        types.statics_at(addresses, &|_, _| true),
    ]
    .into_iter()
    .flatten()
    {
        lines.push(format!("static {}: {}", found.name, types.short_name(found.of_type)));
        wanted.push(found.of_type);
    }
    for address in addresses {
        let functions = types.function_at(*address).into_iter().chain(types.calls_at(*address));
        for function in Vec::from_iter(functions) {
            wanted.extend(types.aligned_struct(&function.name, &function));
            wanted.extend(
                function
                    .generics
                    .into_iter()
                    .chain(function.first_parameter.filter(|_| rustc::may_poll(&function.name))),
            );
        }
        wanted.extend(types.scope_at(*address).variables.iter().map(|variable| variable.of_type));
    }
    let mut seen = std::collections::HashSet::new();
    while let Some(id) = wanted.pop().filter(|_| seen.len() < MOST_TYPES as usize) {
        if !seen.insert(id) {
            continue;
        }
        let of_type = types.get(id);
        let members = match &of_type.form {
            Form::Struct(members) | Form::Union(members) => Vec::from_iter(members),
            Form::Enum { variants, .. } => {
                lines.extend(
                    variants
                        .iter()
                        .map(|variant| types.await_place(id, variant))
                        .filter(|it| it.line.is_some())
                        .map(|it| it.place()),
                );
                variants.iter().map(|variant| &variant.contents).collect()
            }
            Form::Pointer(inner) | Form::Array(inner, _) => {
                wanted.push(*inner);
                Vec::new()
            }
            Form::Plain => Vec::new(),
        };
        let parts =
            String::from_iter(members.iter().map(|member| format!(" {}@{}", member.name, member.offset)));
        lines.push(format!("type {} of {} bytes:{parts}", types.short_name(id), of_type.size));
        wanted.extend(members.iter().map(|member| member.of_type).chain(of_type.generics.iter().copied()));
    }
    lines
}
