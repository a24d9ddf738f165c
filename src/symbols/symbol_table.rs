//! Function names from a binary's symbol tables, merged into one for blazesym.

use super::elf::{Elf, c_string};
use super::functions::{Candidate, flatten, rank};
use super::image::{self, Image};
use super::names::MAX_MANGLED;
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, Symbolize};
use object::elf::{self, Sym32, Sym64};
use object::read::elf::Sym;
use object::{LittleEndian as LE, U16, U32, U64, pod};
use std::io::{self, Read};

/// The most symbols that are read from one table.
const MAX_SYMBOLS: u64 = 2 << 20;
/// The most bytes of names that are kept for one binary.
const MAX_NAMES: u64 = 256 << 20;
/// The most that MiniDebugInfo may unpack to.
const MAX_MINI_DEBUG_INFO: u64 = 64 << 20;
/// How far a symbol without a size can reach. These are short stubs written in assembly.
const MAX_UNSIZED: u64 = 4096;

/// One name for each address that a function covers.
pub struct SymbolTable {
    resolver: ElfResolver,
    /// In bytes.
    pub size: u64,
}

impl SymbolTable {
    /// Merges the exported symbols with the fullest other table at hand.
    pub fn load(binary: &Elf, debug_file: Option<&Elf>) -> anyhow::Result<Self> {
        let mut merged = Merged { symbols: Vec::new(), names: vec![0] };
        merged.add(binary, ".dynsym");
        let full =
            debug_file.into_iter().chain([binary]).find(|elf| elf.section(".symtab").is_some());
        match full {
            Some(elf) => merged.add(elf, ".symtab"),
            None => mini_debug_info(binary).and_then(|elf| merged.add(&elf, ".symtab")),
        };
        let needs_bounds = merged.symbols.iter().any(|symbol| !symbol.has_size);
        let starts = needs_bounds.then(|| function_starts(binary)).flatten().unwrap_or_default();
        let records = flatten(merged.symbols, &starts).into_iter().map(|(range, name)| Sym64 {
            st_name: U32::new(LE, name),
            st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
            st_shndx: U16::new(LE, elf::SHN_ABS),
            st_value: U64::new(LE, range.start),
            st_size: U64::new(LE, range.end - range.start),
            ..image::zeroed()
        });
        let mut image = Image::new()?;
        image.add(".symtab", pod::bytes_of_slice(&records.collect::<Vec<_>>()))?;
        image.add(".strtab", &merged.names[..])?;
        Ok(Self { size: image.size(), resolver: image::resolver(&image.finish()?)? })
    }

    /// The mangled name of the function at a virtual address.
    pub fn find(&self, address: u64) -> Option<&str> {
        Some(self.resolver.find_sym(address, &FindSymOpts::Basic).ok()?.ok()?.name)
    }
}

struct Merged {
    symbols: Vec<Candidate>,
    names: Vec<u8>,
}

impl Merged {
    fn add(&mut self, elf: &Elf, table: &str) -> Option<()> {
        if elf.is_64 {
            self.add_as::<Sym64<LE>>(elf, table)
        } else {
            self.add_as::<Sym32<LE>>(elf, table)
        }
    }

    fn add_as<S: Sym<Endian = LE>>(&mut self, elf: &Elf, table: &str) -> Option<()> {
        let section = elf.section(table)?;
        let count = (section.size / size_of::<S>() as u64).min(MAX_SYMBOLS);
        let symbols = elf.array::<S>(section.offset, count)?;
        let strings = elf.sections.get(section.link as usize)?;
        let base = self.names.len();
        let room = MAX_NAMES.saturating_sub(base as u64);
        elf.stream(strings.offset, strings.size.min(room)).read_to_end(&mut self.names).ok()?;

        // Where static functions were stripped, the next symbol says nothing of where one ends.
        let has_statics =
            symbols.iter().any(|s| s.st_bind() == elf::STB_LOCAL && s.st_type() == elf::STT_FUNC);
        let reach = if has_statics { MAX_UNSIZED } else { 1 };
        let candidate = |symbol: &S| {
            let is_function = matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC);
            let home =
                elf.sections.get(usize::from(symbol.st_shndx(LE).0)).filter(|home| home.is_code)?;
            let at = base + symbol.st_name(LE) as usize;
            let rest = self.names.get(at..)?;
            let name = c_string(&rest[..rest.len().min(MAX_MANGLED)], 0)?;
            // `$x` and `$d` mark code and data on Arm.
            let is_label =
                symbol.st_type() == elf::STT_NOTYPE && !matches!(name, [b'$' | b'.', ..]);
            let (start, size): (u64, u64) = (symbol.st_value(LE).into(), symbol.st_size(LE).into());
            let end = start.checked_add(if size > 0 { size } else { reach })?;
            let end = end.min(home.address.checked_add(home.size)?);
            let rank = rank(name, table == ".dynsym");
            let is_wanted = (is_function || is_label) && !name.is_empty() && start < end;
            is_wanted.then_some(Candidate { start, end, has_size: size > 0, rank, name: at as u32 })
        };
        let candidates: Vec<_> = symbols.iter().filter_map(candidate).collect();
        self.symbols.extend(candidates);
        Some(())
    }
}

/// The ELF file that Fedora and RHEL pack into a stripped binary, for its static functions.
fn mini_debug_info(binary: &Elf) -> Option<Elf> {
    let section = binary.section(".gnu_debugdata")?;
    let decoder = xz2::stream::Stream::new_stream_decoder(2 * MAX_MINI_DEBUG_INFO, 0).ok()?;
    let unpacked =
        xz2::read::XzDecoder::new_stream(binary.stream(section.offset, section.size), decoder);
    let mut file = image::memory_file().ok()?;
    io::copy(&mut unpacked.take(MAX_MINI_DEBUG_INFO), &mut file).ok()?;
    Elf::parse(file)
}

/// Where the unwind tables say that functions begin, in order.
fn function_starts(binary: &Elf) -> Option<Vec<u64>> {
    /// Version 1, then a count and pairs of 32-bit offsets from the header: what all linkers write.
    const USUAL_ENCODING: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
    let header = binary.eh_frame_hdr?;
    let bytes = binary.read(header.file_offset, header.file_size)?;
    let (pairs, _) = bytes.strip_prefix(&USUAL_ENCODING)?.get(8..)?.as_chunks::<8>();
    let start =
        |pair: &[u8; 8]| header.address.wrapping_add_signed(i64::from_le_bytes(*pair) << 32 >> 32);
    Some(pairs.iter().map(start).collect())
}
