//! Reads symbols, methods and compiled code from outside.

use super::c::{self, java_fact, part};
use super::memory::{Memory, Stream};
use super::method::{self, Method, Methods, NO_BYTECODE};

const NAME_BYTES: u16 = java_fact::NAME_BYTES.0 as u16;
const LINES_BYTES: u64 = java_fact::LINES_BYTES.0 as u64;
const FREE_SEGMENT: u8 = java_fact::FREE_SEGMENT.0 as u8;
/// The size of a `PcDesc`.
const PLACE_BYTES: u64 = 16;

#[derive(Clone, Copy)]
pub struct Metadata<'a> {
    pub java: &'a c::java,
    pub memory: Memory<'a>,
}

/// The header of something in the code cache.
pub struct Blob {
    pub address: u64,
    bytes: Vec<u8>,
}

impl Blob {
    pub fn word(&self, offset: u16) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes.get(offset.into()..)?.first_chunk()?))
    }

    pub fn int(&self, offset: u16) -> Option<i64> {
        Some(i32::from_le_bytes(*self.bytes.get(offset.into()..)?.first_chunk()?).into())
    }

    pub fn part(&self, part { base, offset }: part) -> Option<u64> {
        let base = if base == 0 { self.address } else { self.word(base)? };
        Some(base.wrapping_add_signed(if offset == 0 { 0 } else { self.int(offset)? }))
    }
}

impl Metadata<'_> {
    fn symbol(self, symbol: u64) -> Option<Vec<u8>> {
        let length = self.memory.u16(symbol, self.java.symbol_length)?.min(NAME_BYTES);
        self.memory.bytes(symbol.wrapping_add(self.java.symbol_body.into()), length.into())
    }

    /// An entry of a constant pool. The first stands for none.
    pub fn pool_symbol(self, pool: u64, index: u16) -> Option<Vec<u8>> {
        if index == 0 {
            return Some(Vec::new());
        }
        self.symbol(self.memory.u64(pool, u64::from(self.java.pool_size) + u64::from(index) * 8)?)
    }

    pub fn class_name(self, class: u64) -> Option<Vec<u8>> {
        self.symbol(self.memory.u64(class, self.java.class_name)?)
    }

    /// Where a method's bytecodes begin, and how many bytes they take.
    pub fn bytecodes(self, method: u64) -> Option<(u64, u64)> {
        let constant = self.memory.u64(method, self.java.method_const)?;
        let size = self.memory.u16(constant, self.java.const_code_size)?;
        Some((constant.wrapping_add(self.java.const_size.into()), size.into()))
    }

    pub fn with_method<T>(self, method: u64, take: impl FnOnce(Method) -> T) -> Option<T> {
        let Self { java, memory } = self;
        let constant = memory.u64(method, java.method_const)?;
        let pool = memory.u64(constant, java.const_pool)?;
        let class = memory.u64(pool, java.pool_class)?;
        let source = match java.pool_source {
            0 => memory.u16(class, java.class_source)?,
            offset => memory.u16(pool, offset)?,
        };
        let (code, size) = self.bytecodes(method)?;
        let lines = match memory.u8(constant, java.const_flags)? & 1 {
            0 => Vec::new(),
            _ => (memory.0)(code.wrapping_add(size), (4 * size + 8).min(LINES_BYTES) as usize),
        };
        Some(take(Method {
            class: &self.class_name(class)?,
            name: &self.pool_symbol(pool, memory.u16(constant, java.const_name)?)?,
            file: &self.pool_symbol(pool, source)?,
            lines: &lines,
        }))
    }

    pub fn blob_at(self, address: u64) -> Option<Blob> {
        let Self { java, memory } = self;
        let heap = java.heaps.iter().rfind(|heap| (1..=address).contains(&heap.start))?;
        let mut segment = (address - heap.start) >> java.segment_shift;
        for _ in 0..java_fact::SEGMENT_HOPS.0 {
            match memory.u8(heap.segment_map, segment).filter(|&back| back != FREE_SEGMENT)? {
                0 => {
                    let block = heap.start + (segment << java.segment_shift);
                    memory.u8(block, java.block_used).filter(|&used| used != 0)?;
                    let address = block.wrapping_add(java.block_size.into());
                    return Some(Blob {
                        address,
                        bytes: memory.bytes(address, java.nmethod_size.into())?,
                    });
                }
                back => segment = segment.checked_sub(back.into())?,
            }
        }
        None
    }

    pub fn is_nmethod(self, blob: &Blob) -> Option<bool> {
        let name = self.memory.text(blob.word(self.java.blob_name)?)?;
        Some(name == "nmethod" || name == "native nmethod")
    }

    /// The offset of the innermost scope at the first place that is not before `offset`, or zero.
    fn scope_at(self, nmethod: &Blob, offset: i32) -> Option<u32> {
        let start = nmethod.part(self.java.places)?;
        let count = nmethod.part(self.java.places_end)?.checked_sub(start)? / PLACE_BYTES;
        let (mut low, mut high) = (0, count);
        while low < high {
            let middle = low.midpoint(high);
            match (self.memory.u32(start, middle * PLACE_BYTES)? as i32) < offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        if low == count { Some(0) } else { self.memory.u32(start, low * PLACE_BYTES + 4) }
    }

    /// The methods that stand at an offset in compiled code.
    pub fn methods_at(self, nmethod: &Blob, offset: i32) -> Option<Methods> {
        let Self { java, memory } = self;
        let symbol =
            |method, bytecode| self.with_method(method, |it| it.at(bytecode, java.number_bias));
        let mut scope = self.scope_at(nmethod, offset)?;
        if scope == 0 {
            let method = nmethod.word(java.nmethod_method)?;
            return Some(Methods::Compiled(vec![symbol(method, NO_BYTECODE)?]));
        }
        let (scopes, metadata) = (nmethod.part(java.scopes)?, nmethod.part(java.metadata)?);
        let mut symbols = Vec::new();
        while scope != 0 && symbols.len() < java_fact::MAX_SCOPES.0 as usize {
            let bytes = (memory.0)(scopes.wrapping_add(scope.into()), 15);
            let mut stream = Stream { bytes: &bytes, bias: java.number_bias };
            scope = stream.number()?;
            let method = memory.u64(metadata, u64::from(stream.number()?.checked_sub(1)?) * 8)?;
            symbols.push(symbol(method, stream.number()?.wrapping_sub(1) as i32)?);
        }
        symbols.extend((scope != 0).then(method::unknown));
        Some(Methods::Compiled(symbols))
    }
}
