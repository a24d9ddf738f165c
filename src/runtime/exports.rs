//! What a binary tells of itself, even when it is stripped.

use crate::symbols::Elf;
use object::elf::Sym64;
use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};

/// An interpreter exports some thousand symbols, and a program that embeds one adds its own.
const MAX_SYMBOLS: u64 = 1 << 20;

/// The addresses of exported symbols. The interpreter's extensions need these, so even a stripped
/// binary has them.
pub fn exports<const N: usize>(elf: &Elf, names: [&str; N]) -> Option<[Option<u64>; N]> {
    let table = elf.section(".dynsym").filter(|_| elf.is_64)?;
    let count = (table.size / size_of::<Sym64<LE>>() as u64).min(MAX_SYMBOLS);
    let strings = elf.sections.get(table.link as usize)?;
    let strings = elf.read(strings.offset, strings.size)?;
    let mut found = [None; N];
    for symbol in elf.array::<Sym64<LE>>(table.offset, count)? {
        let name = strings.get(symbol.st_name(LE) as usize..)?.split(|&byte| byte == 0).next()?;
        let index = names.iter().position(|wanted| wanted.as_bytes() == name);
        if let Some(index) = index.filter(|_| symbol.st_shndx(LE) != elf::SHN_UNDEF) {
            found[index] = Some(symbol.st_value(LE));
        }
    }
    Some(found)
}

/// The words that the file has at an address.
pub fn words(elf: &Elf, address: u64, count: u64) -> Option<Vec<u64>> {
    let bytes = elf.read(elf.offset_of(address)?, count * 8)?;
    Some(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
}
