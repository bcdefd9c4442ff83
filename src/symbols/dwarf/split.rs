//! Split debug information: a skeleton unit has the lines, and another file has the functions.

use std::cell::OnceCell;
use std::path::PathBuf;

use gimli::{DwarfPackage, DwoId, Result, SectionId};

use super::unit::{Dwarf, Part, Unit, Units};
use crate::symbols::elf::{Cursor, Elf};
use crate::symbols::locate::Files;

pub(super) struct SplitFiles<'a> {
    files: &'a Files,
    main: &'a Elf,
    package: OnceCell<Option<DwarfPackage<Cursor>>>,
}

impl<'a> SplitFiles<'a> {
    pub(super) fn new(files: &'a Files, main: &'a Elf) -> Self {
        Self { files, main, package: OnceCell::new() }
    }

    /// Calls `read` with the other half of `skeleton`, if the `.dwp` file or a `.dwo` file has it.
    pub(super) fn with_unit<T>(
        &self,
        skeleton: &Unit<'_>,
        id: DwoId,
        read: impl FnOnce(&Unit<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(file) = self.file_with(skeleton, id)? else { return Ok(None) };
        other_half(&file, skeleton, id)?.map(|unit| read(&unit)).transpose()
    }

    /// The piece of the `.dwp` file, or the `.dwo` file, that has the other half of `skeleton`.
    pub(super) fn file_with(&self, skeleton: &Unit<'_>, id: DwoId) -> Result<Option<Units>> {
        let (parent, reading) = (&skeleton.units.dwarf, &self.main.reading);
        let packed = self.package().map(|package| package.find_cu(id, parent)).transpose()?.flatten();
        let mut written = PathBuf::new();
        if packed.is_none() {
            for part in [&skeleton.root.directory, &skeleton.root.split_file].into_iter().flatten() {
                written.extend(skeleton.string(part.clone())?.map(|part| part.text()).transpose()?);
            }
        }
        let loose = self.files.split_paths(written).filter_map(|path| {
            let file = Elf::open(&path, reading)?;
            let mut dwarf = reading.optional(Dwarf::load(|id| section(&file, id)))?;
            dwarf.make_dwo(parent);
            Some(dwarf)
        });
        for dwarf in packed.into_iter().chain(loose) {
            let units = Units::new(dwarf, Part::Split(id.0), reading);
            if other_half(&units, skeleton, id)?.is_some() {
                return Ok(Some(units));
            }
        }
        Ok(None)
    }

    fn package(&self) -> Option<&DwarfPackage<Cursor>> {
        let reading = &self.main.reading;
        let open = || {
            let file = self.files.package_paths().find_map(|path| Elf::open(&path, reading))?;
            reading.optional(DwarfPackage::load(|id| section(&file, id), file.nothing()))
        };
        self.package.get_or_init(open).as_ref()
    }
}

fn section(file: &Elf, id: SectionId) -> Result<Cursor> {
    id.dwo_name().map_or_else(|| Ok(file.nothing()), |name| file.section(name))
}

pub(super) fn other_half<'a>(file: &'a Units, skeleton: &Unit<'_>, id: DwoId) -> Result<Option<Unit<'a>>> {
    let mut headers = file.dwarf.units();
    while let Some(header) = headers.next()? {
        let mut unit = file.open(header)?;
        if unit.parsed.dwo_id == Some(id) {
            unit.parsed.copy_relocated_attributes(&skeleton.parsed);
            return Ok(Some(unit));
        }
    }
    Ok(None)
}
