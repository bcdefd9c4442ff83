//! The functions at some addresses, inlined ones included, from one walk over a unit's entries.

use gimli::Result;

use super::Addresses;
use super::lines::{SourceFiles, SourceLine};
use super::strings::{Name, Strings};
use super::unit::{Entry, Unit};
use crate::symbols::reading::Lease;

/// A function, or one inlined copy of one.
pub(super) struct Call {
    pub(super) name: Name,
    /// The call that it was inlined into, which comes earlier in the list.
    pub(super) caller: Option<u32>,
    /// Where that caller calls it.
    pub(super) site: Option<SourceLine>,
}

pub(super) struct Calls {
    pub(super) list: Vec<Call>,
    pub(super) lease: Lease,
}

impl Calls {
    /// Adds the calls that hold any of `addresses`, and returns the innermost one for each.
    pub(super) fn read(
        &mut self,
        unit: &Unit<'_>,
        addresses: Addresses<'_>,
        files: &mut SourceFiles,
        strings: &mut Strings,
    ) -> Result<Vec<Option<u32>>> {
        let mut innermost = vec![None; addresses.sorted.len()];
        let mut unfound = innermost.len();
        // The calls around the current entry, with their depths in the tree.
        let mut around: Vec<(isize, u32)> = Vec::new();
        let mut entries = unit.parsed.entries_raw(None)?;
        while !entries.is_empty() {
            let depth = entries.next_depth();
            while around.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            if unfound == 0 && around.is_empty() {
                break;
            }
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            let has_code = || {
                let mut names = abbreviation.attributes().iter().map(|attribute| attribute.name());
                names.any(|name| name == gimli::DW_AT_low_pc || name == gimli::DW_AT_ranges)
            };
            let caller = match (abbreviation.tag(), around.last()) {
                (gimli::DW_TAG_subprogram, _) if has_code() => None,
                (gimli::DW_TAG_inlined_subroutine, Some((_, caller))) => Some(*caller),
                _ => {
                    entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
            };
            let entry = Entry::read(&mut entries, abbreviation, drop)?;
            // An inlined call takes over addresses only from its caller. So where the linker has merged equal
            // functions, the first of them keeps all the addresses.
            let (call, mut taken) = (self.list.len() as u32, 0);
            unit.code_of(&entry, |code| {
                for owner in innermost[addresses.within(code)].iter_mut().filter(|owner| **owner == caller) {
                    *owner = Some(call);
                    taken += 1;
                }
            })?;
            if taken == 0 {
                continue;
            }
            unfound -= if caller.is_none() { taken } else { 0 };
            let site = entry.call_file.map(|file| files.place(file, entry.call_line, strings));
            let site = site.transpose()?.flatten();
            self.lease.grow_by_one::<Call>()?;
            self.list.push(Call { name: strings.ask_name(unit, entry)?, caller, site });
            around.push((depth, call));
        }
        Ok(innermost)
    }
}
