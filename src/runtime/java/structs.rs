//! VMStructs: the tables in which HotSpot tells debuggers where its fields and globals lie.

use super::memory::Memory;
use std::collections::HashMap;

/// For each of two tables: its address, the size of an entry, and the offsets in one.
pub const EXPORTS: [&str; 11] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// The addresses of those.
pub type Exports = [u64; EXPORTS.len()];

/// A real table has about a thousand entries of some 50 bytes.
const MAX_ENTRIES: usize = 8192;
const MAX_ENTRY_BYTES: u64 = 128;
const DAMAGED: &str = "its VMStructs are damaged";

/// All by names such as `Method::_constMethod`.
#[derive(Default)]
pub struct Structs {
    offsets: HashMap<String, u64>,
    globals: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
}

/// A table's entries, each as the words at these offsets. It ends where the first of them is null.
fn entries<const N: usize>(
    memory: Memory,
    [table, stride]: [u64; 2],
    offsets: [u64; N],
) -> Option<Vec<[u64; N]>> {
    let stride = (8..=MAX_ENTRY_BYTES).contains(&stride).then_some(stride as usize)?;
    let mut entries = Vec::new();
    for entry in (memory.0)(table, MAX_ENTRIES * stride).chunks_exact(stride) {
        let mut words = [0; N];
        for (word, offset) in words.iter_mut().zip(offsets) {
            *word = u64::from_le_bytes(*entry.get(usize::try_from(offset).ok()?..)?.first_chunk()?);
        }
        if words[0] == 0 {
            return Some(entries);
        }
        entries.push(words);
    }
    None
}

impl Structs {
    pub fn read(memory: Memory, exports: &Exports) -> Result<Self, String> {
        Self::parse(memory, exports).ok_or_else(|| DAMAGED.to_owned())
    }

    fn parse(memory: Memory, exports: &Exports) -> Option<Self> {
        let values: Vec<_> = exports.iter().map(|&at| memory.word(at)).collect::<Option<_>>()?;
        let (fields, types) = values.split_at(7);
        let mut structs = Self::default();
        let (mut last_class, mut class_name) = (0, String::new());
        for [class, field, is_static, offset, address] in
            entries(memory, *fields.first_chunk()?, *fields.last_chunk()?)?
        {
            if class != last_class {
                (last_class, class_name) = (class, memory.text(class)?);
            }
            let name = format!("{class_name}::{}", memory.text(field)?);
            match is_static as u32 {
                0 => structs.offsets.insert(name, offset),
                _ => structs.globals.insert(name, address),
            };
        }
        for [name, size] in entries(memory, *types.first_chunk()?, *types.last_chunk()?)? {
            structs.sizes.insert(memory.text(name)?, size);
        }
        Some(structs)
    }

    /// A field's offset. Fields move between versions, so `names` can have several, parted by `|`.
    pub fn offset(&self, names: &str) -> Result<u16, String> {
        small(&self.offsets, names)
    }

    /// The same, or zero for a field that not every version has.
    pub fn offset_if_any(&self, names: &str) -> u16 {
        self.offset(names).unwrap_or(0)
    }

    pub fn size(&self, names: &str) -> Result<u16, String> {
        small(&self.sizes, names)
    }

    /// The address of a static field.
    pub fn global(&self, names: &str) -> Result<u64, String> {
        first(&self.globals, names)
    }
}

fn first(table: &HashMap<String, u64>, names: &str) -> Result<u64, String> {
    let found = names.split('|').find_map(|name| table.get(name));
    found.copied().ok_or_else(|| format!("its VMStructs lack {names}"))
}

fn small(table: &HashMap<String, u64>, names: &str) -> Result<u16, String> {
    first(table, names)?.try_into().map_err(|_| DAMAGED.to_owned())
}
