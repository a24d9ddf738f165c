//! The function table (`pclntab`) that the Go runtime needs, and so stripping leaves.
//!
//! The layouts are those of `runtime/symtab.go` since Go 1.18, with 64-bit pointers.

use super::elf::{Elf, c_string};
use super::names;
use crate::model::{Name, Symbol};
use object::LittleEndian as LE;
use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE, Rela64};
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;

/// The most that is read of one function's table of values.
const MAX_VALUES: u64 = 1 << 20;
const MAX_INLINED: usize = 128;

/// What differs between versions.
struct Layout {
    magic: u32,
    /// The size of `_func`, whose last four bytes are `funcID`, `flag`, padding and `nfuncdata`.
    function_size: u64,
    /// Which word of `moduledata` is `gofunc`.
    gofunc: usize,
    /// The size of `inlinedCall`, and the offset of its name, which `parentPc` follows.
    call_size: u64,
    call_name: u64,
}

const LAYOUTS: [Layout; 2] = [
    // Go 1.18 and 1.19.
    Layout { magic: 0xffff_fff0, function_size: 40, gofunc: 38, call_size: 20, call_name: 12 },
    Layout { magic: 0xffff_fff1, function_size: 44, gofunc: 40, call_size: 16, call_name: 4 },
];

/// Offsets in `_func`.
mod field {
    pub const NAME: u64 = 4;
    pub const PCSP: u64 = 16;
    pub const PCFILE: u64 = 20;
    pub const PCLN: u64 = 24;
    pub const NPCDATA: u64 = 28;
    pub const UNIT: u64 = 32;
}
const PCDATA_INLINE_INDEX: u64 = 2;
const FUNCDATA_INLINE_TREE: u64 = 3;

/// Where the parts of the table lie in the file. Lookups read from there.
pub struct GoTable {
    elf: Arc<Elf>,
    layout: &'static Layout,
    /// The size of the smallest instruction.
    quantum: u64,
    count: u64,
    text: u64,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    functions: u64,
    function_data: Option<u64>,
    /// The start of `moduledata`, and which of its words is `gofunc`.
    module: (Vec<u64>, usize),
}

/// Where a Go program's variables and types lie, as virtual addresses.
pub struct GoSections {
    pub data: Range<u64>,
    pub bss: Range<u64>,
    pub types: u64,
    /// The address and length of `typelinks`.
    pub type_links: (u64, u64),
}

/// One function of a [`GoTable`].
pub struct GoFunction<'a> {
    table: &'a GoTable,
    /// Its virtual address.
    pub entry: u64,
    /// The file offset of its `_func`.
    record: u64,
}

impl GoTable {
    /// Goes through the runtime's `moduledata`: with cgo, the table has no section of its own.
    pub(super) fn find(elf: &Arc<Elf>) -> Option<Self> {
        let words = relocated_words(elf)?;
        // It starts with a pointer to the table's header, then a slice of the names behind that.
        let is_likely = |words: &&[u64]| {
            (72..=256).contains(&words[1].wrapping_sub(words[0])) && words[2] == words[3]
        };
        words.windows(48).filter(is_likely).take(64).find_map(|module| Self::of_module(elf, module))
    }

    fn of_module(elf: &Arc<Elf>, module: &[u64]) -> Option<Self> {
        let header = elf.array::<u64>(elf.offset_of(module[0])?, 2)?;
        let [a, b, c, d, 0, 0, quantum, 8] = header[0].to_le_bytes() else { return None };
        let layout =
            LAYOUTS.iter().find(|layout| layout.magic == u32::from_le_bytes([a, b, c, d]))?;
        // Small offsets can be added to without overflow.
        let offset = |word: usize| elf.offset_of(module[word]).filter(|&offset| offset < 1 << 48);
        // Go 1.27 kept the magic, but put a length where `etypes` was and two more words after it.
        let gofunc = layout.gofunc
            + if module[layout.gofunc - 2] < module[layout.gofunc - 3] { 3 } else { 0 };
        Some(Self {
            elf: elf.clone(),
            layout,
            quantum: quantum.into(),
            count: u32::try_from(header[1]).ok()?.into(),
            text: Some(module[22]).filter(|&text| text < 1 << 56)?,
            names: offset(1)?,
            units: offset(4)?,
            files: offset(7)?,
            values: offset(10)?,
            functions: offset(13)?,
            function_data: offset(gofunc),
            module: (module.to_vec(), gofunc),
        })
    }

    /// As they are up to Go 1.26.
    pub fn sections(&self) -> Option<GoSections> {
        let (words, gofunc) = (&self.module.0, self.module.1);
        // Two slices follow `gofunc`, in Go 1.26 after one more word.
        let is_slice = |words: &[u64]| words[1] == words[2] && words[0] > words[1];
        let mut starts =
            [1, 2].into_iter().filter_map(|at| words.get(gofunc + at..gofunc + at + 6));
        let slices = starts.find(|it| is_slice(it) && is_slice(&it[3..]))?;
        Some(GoSections {
            data: words[26]..words[27],
            bss: words[28]..words[29],
            types: words[gofunc - 3],
            type_links: (slices[3], slices[4]),
        })
    }

    /// The function at a virtual address.
    pub fn function(&self, address: u64) -> Option<GoFunction<'_>> {
        let entry = |index: u64| Some(self.text + self.number(self.functions + 8 * index)?);
        // One more entry marks the end of the last function.
        let (mut low, mut high) = (0, self.count);
        if !(entry(low)?..entry(high)?).contains(&address) {
            return None;
        }
        while high - low > 1 {
            let middle = low.midpoint(high);
            *(if entry(middle)? <= address { &mut low } else { &mut high }) = middle;
        }
        let record = self.functions + self.number(self.functions + 8 * low + 4)?;
        Some(GoFunction { table: self, entry: entry(low)?, record })
    }

    /// The `u32` at a file offset.
    fn number(&self, offset: u64) -> Option<u64> {
        Some(u32::from_le_bytes(*self.elf.read(offset, 4)?.first_chunk()?).into())
    }

    fn string(&self, offset: u64) -> Option<Name> {
        let mut bytes = Vec::new();
        self.elf.stream(offset, 2048).read_to_end(&mut bytes).ok()?;
        Some(names::bounded(c_string(&bytes, 0).unwrap_or(&bytes))).filter(|name| !name.is_empty())
    }
}

impl GoFunction<'_> {
    pub fn name(&self) -> Option<Name> {
        self.table.string(self.table.names + self.field(field::NAME)?)
    }

    /// How many bytes the stack pointer has moved since the function's entry.
    pub fn frame_size(&self, address: u64) -> Option<u32> {
        self.value(field::PCSP, address)
    }

    /// The addresses around one that have its frame size.
    pub fn same_frame_size(&self, address: u64) -> Option<Range<u64>> {
        Some(self.run(field::PCSP, address)?.1)
    }

    /// Whether stacks end here.
    pub fn is_top_frame(&self) -> bool {
        self.has_flag(1)
    }

    /// Whether it switches stacks, so that its frame size does not lead to its caller.
    pub fn writes_sp(&self) -> bool {
        self.has_flag(2)
    }

    /// Whether it has a `funcID`. Outside the runtime, only the compiler's wrappers do.
    pub fn is_special(&self) -> bool {
        self.field(self.table.layout.function_size - 4).is_some_and(|bytes| bytes & 0xff != 0)
    }

    /// The functions at `address`, the inlined ones first.
    pub fn symbols(&self, mut address: u64) -> Option<Vec<Symbol>> {
        let mut symbols = Vec::new();
        while let Some((name, call)) =
            self.inlined_at(address).filter(|_| symbols.len() < MAX_INLINED)
        {
            symbols.push(self.symbol(name, address));
            address = call;
        }
        symbols.push(self.symbol(self.name()?, address));
        Some(symbols)
    }

    fn symbol(&self, name: Name, address: u64) -> Symbol {
        let file = || {
            let index = self.field(field::UNIT)? + u64::from(self.value(field::PCFILE, address)?);
            self.table.string(self.table.files + self.table.number(self.table.units + 4 * index)?)
        };
        Symbol { name, file: file(), line: self.value(field::PCLN, address) }
    }

    /// The function inlined at `address`, and an address whose source line is that of its call.
    fn inlined_at(&self, address: u64) -> Option<(Name, u64)> {
        let Layout { function_size, call_size, call_name, .. } = *self.table.layout;
        let (pcdata_count, funcdata_count) =
            (self.field(field::NPCDATA)?, self.field(function_size - 4)? >> 24);
        if pcdata_count <= PCDATA_INLINE_INDEX || funcdata_count <= FUNCDATA_INLINE_TREE {
            return None;
        }
        let index = self.value(function_size + 4 * PCDATA_INLINE_INDEX, address)?;
        let tree = self.field(function_size + 4 * (pcdata_count + FUNCDATA_INLINE_TREE))?;
        let call = self.table.function_data? + tree + u64::from(index) * call_size + call_name;
        let name = self.table.string(self.table.names + self.table.number(call)?)?;
        Some((name, self.entry + self.table.number(call + 4)?))
    }

    fn has_flag(&self, flag: u64) -> bool {
        self.field(self.table.layout.function_size - 4).is_some_and(|bytes| bytes >> 8 & flag != 0)
    }

    fn field(&self, offset: u64) -> Option<u64> {
        self.table.number(self.record + offset)
    }

    /// The value at `address` in the table that a field points to.
    fn value(&self, field: u64, address: u64) -> Option<u32> {
        Some(self.run(field, address)?.0)
    }

    /// A table's value at an address, and the addresses that it holds for.
    fn run(&self, field: u64, address: u64) -> Option<(u32, Range<u64>)> {
        let start = self.table.values + self.field(field).filter(|&offset| offset != 0)?;
        let bytes = self.table.elf.stream(start, MAX_VALUES).bytes().map_while(Result::ok);
        let (value, run) = run_at(bytes, address.checked_sub(self.entry)? / self.table.quantum)?;
        let address_of =
            |quantum: u64| self.entry.checked_add(quantum.checked_mul(self.table.quantum)?);
        Some((value, address_of(run.start)?..address_of(run.end)?))
    }
}

/// Decodes pairs of a zigzag change of value and the number of quanta that it holds for.
fn run_at(mut bytes: impl Iterator<Item = u8>, quantum: u64) -> Option<(u32, Range<u64>)> {
    let mut varint = || {
        let mut number = 0;
        for shift in (0..32).step_by(7) {
            let byte = bytes.next()?;
            number |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    };
    let (mut value, mut start, mut end) = (-1i32, 0, 0);
    while end <= quantum {
        let change = varint().filter(|&change| change != 0 || end == 0)?;
        value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        (start, end) = (end, end + u64::from(varint()?));
    }
    Some((value.try_into().ok()?, start..end))
}

/// The section that holds `moduledata`, with the pointers that lld leaves for the loader to fill.
fn relocated_words(elf: &Elf) -> Option<Vec<u64>> {
    let section =
        elf.section(".go.module").or_else(|| elf.section(".noptrdata")).filter(|_| elf.is_64)?;
    let mut words = elf.array::<u64>(section.offset, section.size / 8)?;
    let size = size_of::<Rela64<LE>>() as u64;
    let relocations = elf
        .section(".rela.dyn")
        .and_then(|rela| elf.array::<Rela64<LE>>(rela.offset, rela.size / size));
    for relocation in relocations.unwrap_or_default() {
        let index = relocation.r_offset.get(LE).wrapping_sub(section.address) / 8;
        let is_relative =
            matches!(relocation.r_type(LE, false), R_X86_64_RELATIVE | R_AARCH64_RELATIVE);
        if let Some(word) = words.get_mut(index as usize).filter(|_| is_relative) {
            *word = relocation.r_addend.get(LE) as u64;
        }
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn push_varint(bytes: &mut Vec<u8>, mut number: u32) {
        while number >= 0x80 {
            bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        bytes.push(number as u8);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_value_holds_for_its_run(mut runs in prop::collection::vec((-1..100_000i32, 1..300u32), 1..10)) {
            runs.dedup_by_key(|run| run.0);
            let (mut bytes, mut last) = (Vec::new(), -1);
            for &(value, length) in &runs {
                let change = value - std::mem::replace(&mut last, value);
                push_varint(&mut bytes, (change << 1 ^ change >> 31) as u32);
                push_varint(&mut bytes, length);
            }
            bytes.extend([0, 2, 100]);
            let mut start = 0;
            for (value, length) in runs {
                for quantum in [start, start + length - 1] {
                    prop_assert_eq!(run_at(bytes.iter().copied(), quantum.into()).map(|run| run.0), value.try_into().ok());
                }
                start += length;
            }
            prop_assert_eq!(run_at(bytes.into_iter(), start.into()), None);
        }
    }
}
