//! Inlined functions and source lines, read by blazesym.

use super::debug_file::supplement_link;
use super::elf::Elf;
use super::image::{self, Image};
use super::names;
use super::root::path_of;
use crate::model::{BuildId, Name, Symbol};
use anyhow::{Context, ensure};
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use gimli::{EndianSlice, LittleEndian};
use object::{Object, ObjectSection};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

/// What describes functions and lines. The rest describes variables and macros.
const SECTIONS: [&str; 10] = [
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];

/// blazesym recurses once for each level of inlining, so deeper nesting could overflow the stack.
const MAX_NESTING: isize = 512;

/// A binary's DWARF.
pub struct Dwarf {
    resolver: ElfResolver,
    /// How many bytes were copied.
    pub size: u64,
}

impl Dwarf {
    /// Loads the DWARF of `elf`, if its copy takes at most `room` bytes. Unless it is trusted, all
    /// of it is read once to check it.
    pub fn load(
        elf: &Elf,
        supplement: Option<&Elf>,
        is_trusted: bool,
        room: u64,
    ) -> anyhow::Result<Self> {
        let mut image = copy(elf, room)?;
        let mut size = image.size();
        let mut supplement_copy = None;
        if let Some((path, id)) = supplement_link(elf) {
            let supplement = supplement.with_context(|| format!("its part {path:?} is missing"))?;
            let supplement = copy(supplement, room.saturating_sub(size))?;
            size += supplement.size();
            let file = supplement_copy.insert(with_build_id(supplement, &id)?);
            let link = [path_of(&*file).as_os_str().as_bytes(), &[0], &id.0].concat();
            image.add(".gnu_debugaltlink", &link[..])?;
        }
        let file = image.finish()?;
        if !is_trusted {
            check_nesting(&file)?;
        }
        Ok(Self { resolver: image::resolver(&file)?, size })
    }

    /// The functions at a virtual address, the innermost first. Empty if it is not described.
    pub fn find(&self, address: u64) -> Vec<Symbol> {
        let Ok(Ok(outer)) = self.resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined)
        else {
            return Vec::new();
        };
        let inlined =
            outer.inlined.iter().rev().map(|inner| (&*inner.name, inner.code_info.as_ref()));
        // blazesym leaves a function unnamed where dwz has moved its description to a supplement.
        let mut functions: Vec<_> = inlined.filter(|(name, _)| !name.is_empty()).collect();
        functions.push((outer.name, outer.code_info.as_deref()));
        functions.into_iter().map(|(name, place)| symbol(name, place)).collect()
    }
}

fn symbol(name: &str, place: Option<&CodeInfo>) -> Symbol {
    // Line 0 marks code that belongs to no line.
    let line = place.and_then(|place| place.line).filter(|&line| line > 0);
    let file: Option<Name> =
        place.map(|place| names::bounded(place.to_path().as_os_str().as_bytes()));
    Symbol { name: names::function(name), file, line }
}

fn copy(elf: &Elf, room: u64) -> anyhow::Result<Image> {
    let mut streams = Vec::new();
    let mut total = 0u64;
    for name in SECTIONS {
        let Some(section) = elf.section(name) else { continue };
        let (size, stream) =
            elf.section_stream(section).with_context(|| format!("{name} is damaged"))?;
        total = total.saturating_add(size);
        streams.push((name, stream));
    }
    ensure!(
        total <= room,
        "it takes {} MiB, and --dwarf-memory leaves {} MiB",
        total.div_ceil(1 << 20),
        room >> 20
    );
    let mut image = Image::new()?;
    for (name, stream) in streams {
        image.add(name, stream).with_context(|| format!("cannot read {name}"))?;
    }
    Ok(image)
}

/// blazesym takes a supplement only if it has the build id that the link names.
fn with_build_id(mut image: Image, id: &BuildId) -> std::io::Result<File> {
    let header = [4, id.0.len() as u32, object::elf::NT_GNU_BUILD_ID.0].map(u32::to_le_bytes);
    image.add(".note.gnu.build-id", &[header.as_flattened(), b"GNU\0", &id.0].concat()[..])?;
    image.finish()
}

fn check_nesting(image: &File) -> anyhow::Result<()> {
    // SAFETY: only we have this file, and it is no longer written to.
    let bytes = unsafe { memmap2::Mmap::map(image) }?;
    let image = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes)?;
    let dwarf = gimli::Dwarf::load(|id| {
        let data = image.section_by_name(id.name()).map_or(Ok(&[][..]), |section| section.data());
        data.map(|data| EndianSlice::new(data, LittleEndian))
    })?;
    let mut units = dwarf.units();
    while let Some(unit) = units.next()? {
        let abbreviations = dwarf.abbreviations(&unit)?;
        let mut entries = unit.entries_raw(&abbreviations, None)?;
        // Surplus null entries lower the depth, so it counts from the lowest that it has been.
        let mut lowest = 0;
        while !entries.is_empty() {
            lowest = entries.next_depth().min(lowest);
            ensure!(
                entries.next_depth() - lowest < MAX_NESTING,
                "its entries are nested too deeply"
            );
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
    }
    Ok(())
}
