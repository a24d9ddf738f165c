//! What a binary tells of itself, even when it is stripped.

use crate::symbols::Elf;
use object::elf::Sym64;
use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};
use std::ops::Range;

/// An interpreter exports some thousand symbols, and a program that embeds one adds its own.
const MAX_SYMBOLS: u64 = 1 << 20;
/// Linkers put a few symbols into each bucket of a hash table.
const MAX_CHAIN: u64 = 64;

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

    /// Those of a binary that defines this symbol. Any other costs three small reads.
    pub fn with(elf: &Elf, name: &str) -> Option<Self> {
        if is_hashed(elf, name) == Some(false) {
            return None;
        }
        Self::of(elf).filter(|exports| exports.address(name).is_some())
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

/// Whether the dynamic loader's table has the hash of a name. `None` if there is no telling.
fn is_hashed(elf: &Elf, name: &str) -> Option<bool> {
    let table = elf.section(".gnu.hash").filter(|_| elf.is_64)?;
    let entries = |index: u64, most: u64| -> Option<Vec<u32>> {
        let count = (table.size / 4).checked_sub(index)?.min(most);
        let bytes = elf.read(table.offset.checked_add(index * 4)?, count * 4)?;
        Some(bytes.as_chunks().0.iter().map(|&entry| u32::from_le_bytes(entry)).collect())
    };
    // A header and a Bloom filter, each bucket's first symbol, and then each symbol's hash.
    let [buckets, first_hashed, filter_words, _] = entries(0, 4)?.try_into().ok()?;
    let (hash, start) = (elf::gnu_hash(name.as_bytes()), 4 + 2 * u64::from(filter_words));
    let symbol = *entries(start + u64::from(hash.checked_rem(buckets)?), 1)?.first()?;
    if symbol == 0 {
        return Some(false);
    }
    let chain = start + u64::from(buckets) + u64::from(symbol.checked_sub(first_hashed)?);
    // The lowest bit marks a bucket's last.
    let matches = |entry: u32| entry | 1 == hash | 1;
    entries(chain, MAX_CHAIN)?.into_iter().find(|&it| matches(it) || it & 1 == 1).map(matches)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::testing::stdout_of;
    use std::fs::File;
    use std::process::Command;

    #[test]
    fn a_hash_table_tells_what_is_defined_and_a_binary_without_one_is_searched() {
        let directory = tempfile::tempdir().unwrap();
        let source: String = (0..100).map(|n| format!("int defined_{n} = 1;")).collect();
        std::fs::write(directory.path().join("a.c"), source).unwrap();
        for style in ["gnu", "sysv"] {
            let flags = ["-shared", "a.c", "-o", style, &format!("-Wl,--hash-style={style}")];
            stdout_of(Command::new("cc").args(flags).current_dir(&directory));
            let elf = Elf::parse(File::open(directory.path().join(style)).unwrap()).unwrap();
            for (name, is_defined) in (0..200).map(|n| (format!("defined_{n}"), n < 100)) {
                assert_eq!(is_hashed(&elf, &name), (style == "gnu").then_some(is_defined));
                assert_eq!(Exports::with(&elf, &name).is_some(), is_defined);
            }
        }
    }
}
