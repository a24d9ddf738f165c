//! What a binary tells of itself, even when it is stripped.

use crate::symbols::Elf;
use object::elf::Sym64;
use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};
use std::ops::Range;

/// An interpreter exports some thousand symbols, and a program that embeds one adds its own.
const MAX_SYMBOLS: u64 = 1 << 20;

/// The symbols that a binary defines for others. An interpreter's extensions need these, so even a
/// stripped binary has them.
pub struct Exports {
    symbols: Vec<Sym64<LE>>,
    strings: Vec<u8>,
}

impl Exports {
    pub fn of(elf: &Elf) -> Option<Self> {
        let table = elf.section(".dynsym").filter(|_| elf.is_64)?;
        let count = (table.size / size_of::<Sym64<LE>>() as u64).min(MAX_SYMBOLS);
        let strings = elf.sections.get(table.link as usize)?;
        let strings = elf.read(strings.offset, strings.size)?;
        let mut symbols = elf.array::<Sym64<LE>>(table.offset, count)?;
        symbols.retain(|symbol| symbol.st_shndx(LE) != elf::SHN_UNDEF);
        Some(Self { symbols, strings })
    }

    /// The addresses that a symbol covers.
    pub fn extent(&self, name: &str) -> Option<Range<u64>> {
        let wanted = [name.as_bytes(), b"\0"].concat();
        let symbol = self.symbols.iter().find(|symbol| {
            let rest = self.strings.get(symbol.st_name(LE) as usize..);
            rest.is_some_and(|rest| rest.starts_with(&wanted))
        })?;
        Some(symbol.st_value(LE)..symbol.st_value(LE).saturating_add(symbol.st_size(LE)))
    }

    pub fn address(&self, name: &str) -> Option<u64> {
        Some(self.extent(name)?.start)
    }
}

/// The addresses of exported symbols.
pub fn exports<const N: usize>(elf: &Elf, names: [&str; N]) -> Option<[Option<u64>; N]> {
    let exports = Exports::of(elf)?;
    Some(names.map(|name| exports.address(name)))
}

/// The words that the file has at an address.
pub fn words(elf: &Elf, address: u64, count: u64) -> Option<Vec<u64>> {
    let bytes = elf.read(elf.offset_of(address)?, count * 8)?;
    Some(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
}
