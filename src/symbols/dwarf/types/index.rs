//! What one pass over a unit keeps: its namespaces, its functions, and its cache-aligned structs.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hasher};
use std::ops::Range;

use gimli::{Abbreviation, Result};

use super::entries::OpenUnit;
use crate::symbols::elf::Cursor;
use crate::symbols::reading::{Lease, MALLOC_OVERHEAD};
use crate::symbols::types::Reference;

pub(super) struct Index {
    /// The namespaces in the order of the unit, so each comes after the namespaces that enclose it.
    namespaces: Vec<Namespace>,
    /// The code of each function, and the offset of its entry.
    pub(super) functions: Vec<(Range<u64>, usize)>,
    pub(super) aligned: Vec<AlignedStruct>,
    _lease: Lease,
}

struct Namespace {
    entries: Range<usize>,
    /// The index of the one around it.
    outer: Option<usize>,
    stored_name: Cursor,
    name: OnceCell<Box<str>>,
}

pub(super) struct AlignedStruct {
    pub(super) at: Reference,
    pub(super) stored_name: Cursor,
    /// Names can be kilobytes long.
    name_hash: OnceCell<u64>,
}

pub(super) fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    hasher.finish()
}

fn is_indexed(entry: &Abbreviation) -> bool {
    let has_code = || {
        let mut names = entry.attributes().iter().map(|attribute| attribute.name());
        names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
    };
    match entry.tag() {
        gimli::DW_TAG_namespace | gimli::DW_TAG_structure_type => true,
        gimli::DW_TAG_subprogram => has_code(),
        _ => false,
    }
}

impl Index {
    pub(super) fn read(unit: &OpenUnit<'_>) -> Result<Self> {
        let mut lease = unit.unit.units.reading.lease(0)?;
        let (mut namespaces, mut functions, mut aligned) = (Vec::<Namespace>::new(), Vec::new(), Vec::new());
        let mut open: Vec<(isize, usize)> = Vec::new();
        let mut entries = unit.unit.parsed.entries_raw(None)?;
        while !entries.is_empty() {
            let depth = entries.next_depth();
            while let Some((_, ended)) = open.pop_if(|(outer, _)| *outer >= depth) {
                namespaces[ended].entries.end = entries.next_offset().0;
            }
            let Some(entry) = unit.next(&mut entries, is_indexed)? else { continue };
            if entry.tag == gimli::DW_TAG_subprogram {
                lease.grow_by_one::<(Range<u64>, usize)>()?;
                unit.unit.code_of(&entry.common, |code| functions.push((code, entry.at.offset)))?;
            } else if entry.tag == gimli::DW_TAG_namespace || entry.alignment >= 128 && entry.size > 0 {
                // A struct without a size only names the type of a method, and another unit has its members.
                let Some(name) = entry.common.name else { continue };
                let Some(stored_name) = unit.unit.string(name)? else { continue };
                lease.grow(2 * size_of::<Namespace>() + MALLOC_OVERHEAD)?;
                if entry.tag == gimli::DW_TAG_namespace {
                    let outer = open.last().map(|(_, outer)| *outer);
                    open.push((depth, namespaces.len()));
                    let entries = entry.at.offset..usize::MAX;
                    namespaces.push(Namespace { entries, outer, stored_name, name: OnceCell::new() });
                } else {
                    aligned.push(AlignedStruct { at: entry.at, stored_name, name_hash: OnceCell::new() });
                }
            }
        }
        Ok(Self { namespaces, functions, aligned, _lease: lease })
    }

    /// The start and the entry of the function that holds `address`. A function that the linker
    /// left out is still described, as if it began below `floor`.
    pub(super) fn function_around(&self, address: u64, floor: u64) -> Option<(u64, usize)> {
        let found =
            self.functions.iter().find(|(code, _)| code.contains(&address) && code.start >= floor.max(1));
        found.map(|(code, offset)| (code.start, *offset))
    }

    pub(super) fn aligned_struct(&self, name: &str) -> Result<Option<Reference>> {
        let wanted = hash(name);
        for found in &self.aligned {
            if found.name_hash.get().is_none() {
                _ = found.name_hash.set(hash(&found.stored_name.text()?));
            }
            if found.name_hash.get() == Some(&wanted) {
                return Ok(Some(found.at));
            }
        }
        Ok(None)
    }

    /// The names of the namespaces around the entry at `offset`, the outermost first.
    pub(super) fn path_to(&self, offset: usize) -> Result<Vec<&str>> {
        let last_begun = self.namespaces.partition_point(|it| it.entries.start <= offset).checked_sub(1);
        let outwards = std::iter::successors(last_begun, |inner| self.namespaces[*inner].outer);
        let around = outwards.map(|index| &self.namespaces[index]).filter(|it| it.entries.contains(&offset));
        let mut path = around.map(Namespace::name).collect::<Result<Vec<_>>>()?;
        path.reverse();
        Ok(path)
    }

    /// The offset of the namespace at the end of `path`.
    pub(super) fn namespace(&self, path: &[&str]) -> Result<Option<usize>> {
        let (mut offset, mut inside) = (None, &self.namespaces[..]);
        for wanted in path {
            let mut found = None;
            for (namespace, inner) in siblings(inside) {
                if namespace.name()? == *wanted {
                    found = Some((namespace, inner));
                    break;
                }
            }
            let Some((namespace, inner)) = found else { return Ok(None) };
            (offset, inside) = (Some(namespace.entries.start), inner);
        }
        Ok(offset)
    }
}

/// The outermost of these namespaces, each with all that are inside it.
fn siblings(mut rest: &[Namespace]) -> impl Iterator<Item = (&Namespace, &[Namespace])> {
    std::iter::from_fn(move || {
        let (first, others) = rest.split_first()?;
        let inside;
        (inside, rest) = others.split_at(others.partition_point(|it| it.entries.start < first.entries.end));
        Some((first, inside))
    })
}

impl Namespace {
    fn name(&self) -> Result<&str> {
        if let Some(name) = self.name.get() {
            return Ok(name);
        }
        let name = self.stored_name.text()?;
        Ok(self.name.get_or_init(|| name.into()))
    }
}
