//! Call frame information: `.eh_frame` and `.debug_frame`, read one entry at a time.

use super::arch::{Arch, REGISTERS};
use super::image::{Extent, Image};
use super::row::{Exit, Row, Value};
use gimli::{
    BaseAddresses, CfaRule, DebugFrame, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use std::ops::Range;

/// Far beyond any real entry, and small enough to read.
const MAX_ENTRY: u32 = 1 << 20;
/// Bounds the time and memory that indexing one section takes.
const MAX_INDEXED: usize = 1 << 19;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// What a table says of an address.
struct Described {
    function_start: u64,
    exit: Exit,
    /// The addresses that share it. `None` if it is computed from the address.
    range: Option<Range<u64>>,
}

/// A file's tables. Only a section without a search table costs memory, and only once it is used.
#[derive(Default)]
pub struct Tables {
    eh_frame: Option<Option<Table>>,
    debug_frame: Option<Option<Table>>,
}

impl Tables {
    /// The exit, and the addresses that share it. `None` where no entry covers the lookup address.
    pub fn exit(&mut self, image: &Image, lookup: u64) -> Option<(Exit, Option<Range<u64>>)> {
        let Described { function_start, exit, range } = self.describe(image, lookup)?;
        // Hand-written entry points rarely mark their return address undefined. A library's
        // header may name any function, which is still called.
        let is_entry = function_start == image.elf.entry
            && (image.section(".interp").is_some() || image.section(".dynamic").is_none());
        Some((if is_entry { Exit::Outermost } else { exit }, range))
    }

    pub fn starts_function(&mut self, image: &Image, address: u64) -> bool {
        self.function_start(image, address) == Some(address)
    }

    /// The start of the function that an address lies in.
    pub fn function_start(&mut self, image: &Image, address: u64) -> Option<u64> {
        Some(self.describe(image, address)?.function_start)
    }

    fn describe(&mut self, image: &Image, address: u64) -> Option<Described> {
        let indexed = |extent, kind| Table::indexed(image, Section { extent, kind });
        let eh_frame = self.eh_frame.get_or_insert_with(|| {
            Table::from_header(image)
                .or_else(|| Some(indexed(image.section(".eh_frame")?, Kind::Eh)))
        });
        eh_frame.as_ref().and_then(|table| table.describe(image, address)).or_else(|| {
            let debug_frame = self
                .debug_frame
                .get_or_insert_with(|| Some(indexed(image.section(".debug_frame")?, Kind::Debug)));
            debug_frame.as_ref()?.describe(image, address)
        })
    }
}

struct Table {
    section: Section,
    index: Index,
}

/// Pairs of a function's start and the place of its entry, in order of the start.
enum Index {
    /// In `.eh_frame_hdr`, both relative to that section.
    InFile { header: Extent, count: u64 },
    /// An address and an offset in the section.
    Built(Vec<(u32, u32)>),
}

impl Table {
    /// Version 1, then the encodings that every linker uses for its three fields.
    const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];

    fn from_header(image: &Image) -> Option<Self> {
        let header = Extent::from(image.elf.eh_frame_hdr.as_ref()?);
        let bytes = image.within(header, 0, 12);
        let &[Self::HEADER, pointer, count] = bytes.as_chunks().0 else { return None };
        let address =
            header.address.wrapping_add_signed(4 + i64::from(i32::from_le_bytes(pointer)));
        Some(Self {
            section: Section { extent: image.rest_from(address)?, kind: Kind::Eh },
            index: Index::InFile { header, count: u32::from_le_bytes(count).into() },
        })
    }

    fn indexed(image: &Image, section: Section) -> Self {
        let mut entries = Vec::new();
        let mut offset = 0;
        for _ in 0..MAX_INDEXED {
            let Some(entry) = section.entry(image, offset) else { break };
            let length = entry.len() as u64;
            let start = section.pair(image, offset, entry).and_then(|pair| pair.start());
            if let (Some(Ok(start @ 1..)), Ok(offset)) =
                (start.map(u32::try_from), offset.try_into())
            {
                entries.push((start, offset));
            }
            offset += length;
        }
        entries.sort_unstable();
        entries.shrink_to_fit();
        Self { section, index: Index::Built(entries) }
    }

    fn describe(&self, image: &Image, address: u64) -> Option<Described> {
        let offset = self.last_entry_up_to(image, address)?;
        let entry = self.section.entry(image, offset)?;
        self.section.pair(image, offset, entry)?.describe(image.arch, address)
    }

    fn last_entry_up_to(&self, image: &Image, address: u64) -> Option<u64> {
        match self.index {
            Index::Built(ref entries) => {
                let after = entries.partition_point(|&(start, _)| u64::from(start) <= address);
                Some(entries[after.checked_sub(1)?].1.into())
            }
            Index::InFile { header, count } => {
                let absolute =
                    |bytes| header.address.wrapping_add_signed(i32::from_le_bytes(bytes).into());
                let (mut low, mut high, mut found) = (0, count, None);
                while low < high {
                    let middle = low.midpoint(high);
                    let bytes = image.within(header, 12 + 8 * middle, 8);
                    let &[start, entry] = bytes.as_chunks().0 else { return None };
                    if absolute(start) <= address {
                        (low, found) = (middle + 1, Some(absolute(entry)));
                    } else {
                        high = middle;
                    }
                }
                found?.checked_sub(self.section.extent.address)
            }
        }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Eh,
    Debug,
}

struct Section {
    extent: Extent,
    kind: Kind,
}

impl Section {
    /// The CIE or FDE at an offset, with its length field.
    fn entry(&self, image: &Image, offset: u64) -> Option<Vec<u8>> {
        let length = u32::from_le_bytes(*image.within(self.extent, offset, 4).first_chunk()?);
        let size = 4 + (4..MAX_ENTRY).contains(&length).then_some(length as usize)?;
        Some(image.within(self.extent, offset, size)).filter(|entry| entry.len() == size)
    }

    /// `None` if the entry is a CIE.
    fn pair(&self, image: &Image, offset: u64, mut fde: Vec<u8>) -> Option<Pair> {
        let pointer = u32::from_le_bytes(*fde[4..].first_chunk()?);
        let cie = match (self.kind, pointer) {
            (Kind::Eh, 0) | (Kind::Debug, u32::MAX) => return None,
            (Kind::Eh, _) => offset.checked_add(4)?.checked_sub(pointer.into())?,
            (Kind::Debug, _) => pointer.into(),
        };
        let mut bytes = self.entry(image, cie)?;
        let fde_offset = bytes.len();
        let pointer = match self.kind {
            Kind::Eh => fde_offset as u32 + 4,
            Kind::Debug => 0,
        };
        fde[4..8].copy_from_slice(&pointer.to_le_bytes());
        bytes.append(&mut fde);
        let address = self.extent.address.wrapping_add(offset).wrapping_sub(fde_offset as u64);
        let bases = BaseAddresses::default().set_eh_frame(address);
        Some(Pair { bytes, fde_offset, bases, kind: self.kind })
    }
}

/// A section of just one CIE and one FDE, placed so that the FDE keeps its address.
struct Pair {
    bytes: Vec<u8>,
    fde_offset: usize,
    bases: BaseAddresses,
    kind: Kind,
}

impl Pair {
    // The vendor only decides whether pointer authentication's opcode is understood.
    fn eh_frame(&self) -> EhFrame<Slice<'_>> {
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(Vendor::AArch64);
        section
    }

    fn debug_frame(&self) -> DebugFrame<Slice<'_>> {
        let mut section = DebugFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(Vendor::AArch64);
        section
    }

    fn start(&self) -> Option<u64> {
        let fde = match self.kind {
            Kind::Eh => self.fde(&self.eh_frame()),
            Kind::Debug => self.fde(&self.debug_frame()),
        };
        Some(fde?.initial_address())
    }

    fn describe(&self, arch: &Arch, address: u64) -> Option<Described> {
        match self.kind {
            Kind::Eh => self.describe_in(&self.eh_frame(), arch, address),
            Kind::Debug => self.describe_in(&self.debug_frame(), arch, address),
        }
    }

    fn fde<'a, S>(&self, section: &S) -> Option<FrameDescriptionEntry<Slice<'a>>>
    where
        S: UnwindSection<Slice<'a>>,
    {
        section.fde_from_offset(&self.bases, self.fde_offset.into(), S::cie_from_offset).ok()
    }

    fn describe_in<'a, S>(&self, section: &S, arch: &Arch, address: u64) -> Option<Described>
    where
        S: UnwindSection<Slice<'a>>,
    {
        let fde = self.fde(section).filter(|fde| fde.contains(address))?;
        let mut context = UnwindContext::new();
        let found =
            fde.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        let cfa = match found.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => in_register(*register, *offset),
            CfaRule::Expression(expression) => self.expression(expression, Value::Computed),
        };
        let range =
            matches!(cfa, Value::Register(..)).then(|| found.start_address()..found.end_address());
        let column = fde.cie().return_address_register();
        let changed = found
            .registers()
            .filter(|(register, rule)| *register != column && *rule != RegisterRule::SameValue)
            .map(|(register, rule)| (usize::from(register.0), self.value(rule)))
            .filter(|(register, _)| *register < REGISTERS);
        let return_address = match found.register(column) {
            Some(RegisterRule::Undefined) => None,
            None | Some(RegisterRule::SameValue) if arch.link.is_none() => Some(Value::Unknown),
            None | Some(RegisterRule::SameValue) => Some(in_register(column, 0)),
            Some(rule) => Some(self.value(&rule)),
        };
        let exit = match return_address {
            _ if fde.is_signal_trampoline() => Exit::Signal,
            Some(return_address) => {
                Exit::Recorded(Row { cfa, return_address, changed: changed.collect() }.mended())
            }
            None => Exit::Outermost,
        };
        Some(Described { function_start: fde.initial_address(), exit, range })
    }

    fn value(&self, rule: &RegisterRule<usize>) -> Value {
        match rule {
            RegisterRule::Offset(offset) => Value::Saved(*offset),
            RegisterRule::ValOffset(offset) => Value::Cfa(*offset),
            RegisterRule::Register(register) => in_register(*register, 0),
            RegisterRule::Expression(place) => self.expression(place, Value::SavedAtComputed),
            RegisterRule::ValExpression(place) => self.expression(place, Value::Computed),
            _ => Value::Unknown,
        }
    }

    fn expression(&self, place: &UnwindExpression<usize>, kind: fn(Box<[u8]>) -> Value) -> Value {
        // Real expressions take a dozen bytes, and rows are kept.
        let bytes = self.bytes.get(place.offset..).and_then(|rest| rest.get(..place.length));
        bytes.filter(|bytes| bytes.len() <= 64).map_or(Value::Unknown, |bytes| kind(bytes.into()))
    }
}

fn in_register(register: gimli::Register, offset: i64) -> Value {
    match usize::from(register.0) {
        register @ ..REGISTERS => Value::Register(register, offset),
        _ => Value::Unknown,
    }
}
