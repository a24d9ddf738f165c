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

/// A binary's DWARF.
pub struct Dwarf {
    resolver: ElfResolver,
    /// How many bytes were copied.
    pub size: u64,
}

impl Dwarf {
    /// Loads the DWARF of `elf`, if its copy takes at most `room` bytes.
    pub fn load(elf: &Elf, supplement: Option<&Elf>, room: u64) -> anyhow::Result<Self> {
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
        Ok(Self { resolver: image::resolver(&image.finish()?)?, size })
    }

    /// The functions at a virtual address, the innermost first. Empty if it is not described.
    pub fn find(&self, address: u64) -> Vec<Symbol> {
        let Ok(Ok(outer)) = self.resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined)
        else {
            return Vec::new();
        };
        let inlined =
            outer.inlined.iter().rev().map(|inner| (&*inner.name, inner.code_info.as_ref()));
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
    ensure!(total <= room, "it takes {} MiB, and {} MiB are left for it", total >> 20, room >> 20);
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
