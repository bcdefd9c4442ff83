//! Function names from a symbol table, in one pass over it.

use std::cmp::{Ordering, Reverse};
use std::ops::Range;

use gimli::{Reader, Result};
use object::elf;

use super::demangle::demangle;
use super::elf::{Cursor, ENDIAN, Elf, TableEntry};
use super::reading::{Lease, MALLOC_OVERHEAD};
use crate::layouts::merged;

/// No more of the other names of one function are read.
const MAX_ALIASES: usize = 15;
/// musl's assembly, such as its `memcpy`, has no sizes. None of it is longer than this.
const MAX_SIZELESS_BYTES: u64 = 512;

#[derive(Clone, Copy)]
struct Function {
    start: u64,
    size: u64,
    /// The offset of its name.
    name: u32,
}

impl Function {
    fn of(entry: &TableEntry) -> Option<Self> {
        let (start, size) = (entry.st_value.get(ENDIAN), entry.st_size.get(ENDIAN));
        let is_code = match entry.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => true,
            // Assembly may leave the type out. Without a size too, it is only a label.
            elf::STT_NOTYPE => size > 0,
            _ => false,
        };
        let name = entry.st_name.get(ENDIAN);
        (is_code && name != 0 && entry.st_shndx.get(ENDIAN) != elf::SHN_UNDEF).then_some(Self {
            start,
            size,
            name,
        })
    }

    /// A function without a size has only its first address here.
    fn holds(self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.size.max(1)
    }
}

/// Fills in the empty ones of `names` from the file's `table`, and takes their memory from `lease`.
/// `addresses` are sorted.
pub(super) fn read(
    file: &Elf,
    table: &str,
    addresses: &[u64],
    names: &mut [String],
    lease: &mut Lease,
) -> Result<()> {
    let Some((entries, texts)) = file.symbol_table(table)? else { return Ok(()) };
    let mut scratch = file.reading.lease(addresses.len() * size_of::<(Option<Function>, u32, usize)>())?;
    let (mut functions, aliases) = functions_at(addresses, entries.clone(), &texts, &mut scratch)?;
    if table == ".symtab" && functions.iter().any(Option::is_none) {
        add_sizeless(addresses, entries, &file.addresses_of(".text"), &mut functions, &mut scratch)?;
    }
    let wanted = functions.iter().enumerate().filter(|(index, _)| names[*index].is_empty());
    let mut wanted = Vec::from_iter(wanted.filter_map(|(index, found)| Some((found.as_ref()?.name, index))));
    wanted.sort_unstable();
    for same in wanted.chunk_by(|one, other| one.0 == other.0) {
        let start = functions[same[0].1].map_or(0, |function| function.start);
        let others = aliases[aliases.partition_point(|(at, _)| *at < start)..].iter();
        let others = others.take_while(|(at, _)| *at == start).take(MAX_ALIASES).map(|(_, name)| *name);
        let all = [same[0].0]
            .into_iter()
            .chain(others)
            .map(|name| Ok(demangle(&texts.skipping(name as usize)?.text()?)));
        let name = merged::name(all.collect::<Result<_>>()?);
        lease.grow(same.len() * (name.len() + MALLOC_OVERHEAD))?;
        same.iter().for_each(|(_, index)| names[*index] = name.clone());
    }
    Ok(())
}

/// The start of a function, and the offset of another name for it.
type Alias = (u64, u32);

/// The function at each address, and a sorted list of the other names that these functions have.
fn functions_at(
    addresses: &[u64],
    mut entries: Cursor,
    texts: &Cursor,
    lease: &mut Lease,
) -> Result<(Vec<Option<Function>>, Vec<Alias>)> {
    let mut found: Vec<Option<Function>> = vec![None; addresses.len()];
    let mut aliases = Vec::new();
    // If a function has several names, people know the plainest: `read`, not `__libc_read`.
    let plainness = |function: Function| -> Result<_> {
        let name = texts.skipping(function.name as usize)?.until_zero()?;
        let name = name.split(|byte| *byte == b'@').next().unwrap_or_default();
        Ok(Reverse((name.iter().take_while(|byte| **byte == b'_').count(), name.len())))
    };
    // Each function is noted at the first address that it holds.
    while entries.len() >= size_of::<TableEntry>() {
        let Some(function) = Function::of(&entries.record()?) else { continue };
        let first = addresses.partition_point(|address| *address < function.start);
        if !addresses.get(first).is_some_and(|address| function.holds(*address)) {
            continue;
        }
        let is_better = match found[first] {
            None => true,
            Some(rival) => match (function.start, function.size).cmp(&(rival.start, rival.size)) {
                Ordering::Equal => {
                    let is_plainer = plainness(function)? > plainness(rival)?;
                    lease.grow_by_one::<Alias>()?;
                    aliases.push((function.start, if is_plainer { rival.name } else { function.name }));
                    is_plainer
                }
                order => order.is_gt(),
            },
        };
        if is_better {
            found[first] = Some(function);
        }
    }
    for index in 1..found.len() {
        found[index] = found[index].or(found[index - 1].filter(|function| function.holds(addresses[index])));
    }
    aliases.sort_unstable();
    Ok((found, aliases))
}

/// Fills in the addresses that closely follow a function without a size, with no other function in between.
fn add_sizeless(
    addresses: &[u64],
    mut entries: Cursor,
    code: &Range<u64>,
    found: &mut [Option<Function>],
    lease: &mut Lease,
) -> Result<()> {
    lease.grow(size_of_val(found))?;
    let (mut latest, mut has_local_functions) = (vec![None::<Function>; found.len()], false);
    while entries.len() >= size_of::<TableEntry>() {
        let entry: TableEntry = entries.record()?;
        let Some(function) = Function::of(&entry) else { continue };
        let is_static = entry.st_bind() == elf::STB_LOCAL && entry.st_visibility() == elf::STV_DEFAULT;
        has_local_functions |= is_static && function.size > 0;
        // The compiler's start-up code has no sizes either, and anything may follow it.
        let function = Function { size: function.size.max(is_static.into()), ..function };
        if let Some(place) = latest.get_mut(addresses.partition_point(|address| *address < function.start)) {
            // If two names have one start, the global name comes later, and is the one that people know.
            *place = place
                .filter(|rival| (rival.start, rival.size) > (function.start, function.size))
                .or(Some(function));
        }
    }
    let mut before = None;
    // Without them, the function in between may only have lost its name.
    for ((address, latest), found) in
        addresses.iter().zip(latest).zip(found).take_while(|_| has_local_functions)
    {
        before = latest.or(before);
        let reaches = |it: &Function| {
            it.size == 0 && code.contains(&it.start) && address - it.start < MAX_SIZELESS_BYTES
        };
        *found = found.or(before.filter(|it| reaches(it) && code.contains(address)));
    }
    Ok(())
}

/// The addresses and names of the functions and statics that have `mangled` near the start of their symbol.
pub(super) fn search(file: &Elf, mangled: &str) -> Result<Vec<(u64, String)>> {
    /// How far into a symbol `mangled` may begin.
    const NEAR: usize = 96;
    let Some((mut entries, texts)) = file.symbol_table(".symtab")? else { return Ok(Vec::new()) };
    let (mut block, mut lease) = (file.reading.buffer(64 << 10)?, file.reading.lease(0)?);
    let (finder, mut places) = (memchr::memmem::Finder::new(mangled), Vec::new());
    // Blocks overlap, so that no match is cut in two.
    for start in (0..texts.len()).step_by(block.len() - mangled.len() + 1) {
        let length = block.len().min(texts.len() - start);
        texts.skipping(start)?.read_slice(&mut block[..length])?;
        for at in finder.find_iter(&block[..length]) {
            lease.grow_by_one::<usize>()?;
            places.push(start + at);
        }
    }
    let mut found = Vec::new();
    while !places.is_empty() && entries.len() >= size_of::<TableEntry>() {
        let entry: TableEntry = entries.record()?;
        let start = entry.st_name.get(ENDIAN) as usize;
        if places.get(places.partition_point(|at| *at < start)).is_some_and(|at| at - start < NEAR) {
            let name = demangle(&texts.skipping(start)?.text()?);
            lease.grow(2 * size_of::<(u64, String)>() + name.len() + MALLOC_OVERHEAD)?;
            found.push((entry.st_value.get(ENDIAN), name));
        }
    }
    Ok(found)
}

/// For each of a few addresses, the name of the static that it lies in.
pub(super) fn statics_at(file: &Elf, addresses: &[u64]) -> Result<Vec<Option<String>>> {
    let mut names = vec![None; addresses.len()];
    let Some((mut entries, texts)) = file.symbol_table(".symtab")? else { return Ok(names) };
    while entries.len() >= size_of::<TableEntry>() {
        let entry: TableEntry = entries.record()?;
        let (start, size) = (entry.st_value.get(ENDIAN), entry.st_size.get(ENDIAN));
        let all = addresses.iter().zip(&mut names).take_while(|_| entry.st_type() == elf::STT_OBJECT);
        for (_, name) in all.filter(|(address, _)| address.wrapping_sub(start) < size) {
            *name = Some(demangle(&texts.skipping(entry.st_name.get(ENDIAN) as usize)?.text()?));
        }
    }
    Ok(names)
}

/// Each thread-local's name, and where it lies in the module's block of thread-locals.
pub(super) fn thread_locals(file: &Elf) -> Result<Vec<(String, Range<u64>)>> {
    let Some((mut entries, texts)) = file.symbol_table(".symtab")? else { return Ok(Vec::new()) };
    let (mut found, mut lease) = (Vec::new(), file.reading.lease(0)?);
    while entries.len() >= size_of::<TableEntry>() {
        let entry: TableEntry = entries.record()?;
        if entry.st_type() == elf::STT_TLS {
            let name = demangle(&texts.skipping(entry.st_name.get(ENDIAN) as usize)?.text()?);
            lease.grow(2 * size_of::<(String, u64, u64)>() + name.len() + MALLOC_OVERHEAD)?;
            let start = entry.st_value.get(ENDIAN);
            found.push((name, start..start.saturating_add(entry.st_size.get(ENDIAN))));
        }
    }
    Ok(found)
}
