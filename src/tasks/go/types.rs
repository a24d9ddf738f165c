//! The descriptors of types that Go keeps for reflection and for its collector. They name each
//! field and give its offset, and stripping leaves them.

use crate::tasks::memory::{Memory, word_at, words};

/// Offsets in `internal/abi.Type`, and in the descriptors of pointers and structs that begin with it.
const FLAGS: usize = 20;
const KIND: usize = 23;
const NAME: usize = 40;
const ELEMENT: u64 = 48;
const FIELDS: usize = 56;
/// The stored name has a `*` too many.
const EXTRA_STAR: u8 = 2;
const KIND_STRUCT: u8 = 25;
const MAX_FIELDS: u64 = 256;
const MAX_SIZE: u64 = 4096;

/// A program's types.
pub struct Types<'a> {
    pub memory: &'a dyn Memory,
    /// What the offsets of types and names count from.
    pub base: u64,
    /// The address and length of `typelinks`: unnamed types such as pointers, in the order of their names.
    pub links: (u64, u64),
}

/// The descriptor of a struct.
pub struct Struct<'a> {
    memory: &'a dyn Memory,
    pub size: usize,
    /// Name, descriptor and offset.
    fields: Vec<(Vec<u8>, u64, u64)>,
}

impl<'a> Types<'a> {
    /// The struct of this name, such as `runtime.g`.
    pub fn find(&self, name: &str) -> Option<Struct<'a>> {
        let wanted = format!("*{name}").into_bytes();
        let (mut low, mut high) = (0, self.links.1);
        while low < high {
            let middle = low.midpoint(high);
            let link = self.memory.bytes(self.links.0.wrapping_add(middle.wrapping_mul(4)), 4)?;
            let descriptor = self.at(&link)?;
            match self.name_of(descriptor)?.cmp(&wanted) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    let element = self.memory.word(descriptor.wrapping_add(ELEMENT))?;
                    return Struct::at(self.memory, element);
                }
            }
        }
        None
    }

    fn at(&self, offset: &[u8]) -> Option<u64> {
        Some(self.base.wrapping_add(u32::from_le_bytes(*offset.first_chunk()?).into()))
    }

    fn name_of(&self, descriptor: u64) -> Option<Vec<u8>> {
        let head = self.memory.bytes(descriptor, NAME + 4)?;
        let name = name_at(self.memory, self.at(&head[NAME..])?)?;
        Some(name.get(usize::from(head[FLAGS] & EXTRA_STAR != 0)..)?.to_vec())
    }
}

/// A byte of flags, a varint and the text. Of a long one, the start is enough to order it.
fn name_at(memory: &dyn Memory, address: u64) -> Option<Vec<u8>> {
    let head = memory.bytes(address, 4)?;
    let skipped = 2 + head[1..].iter().position(|&byte| byte < 0x80)? as u64;
    memory.bytes(address.wrapping_add(skipped), head[1].min(0x80).into())
}

impl<'a> Struct<'a> {
    fn at(memory: &'a dyn Memory, descriptor: u64) -> Option<Self> {
        let head =
            memory.bytes(descriptor, FIELDS + 16).filter(|it| it[KIND] & 31 == KIND_STRUCT)?;
        let size = word_at(&head, 0).filter(|&size| size <= MAX_SIZE)? as usize;
        let count = word_at(&head, FIELDS + 8).filter(|&count| count <= MAX_FIELDS)?;
        let table = memory.bytes(word_at(&head, FIELDS)?, 24 * count as usize)?;
        let table: Vec<_> = words(&table).collect();
        let field = |&[name, descriptor, offset]: &[u64; 3]| {
            Some((name_at(memory, name)?, descriptor, offset))
        };
        let fields = table.as_chunks().0.iter().map(field).collect::<Option<_>>()?;
        Some(Self { memory, size, fields })
    }

    /// The offset of a field, or with dots of a field within a field. It lies inside the struct.
    pub fn offset(&self, path: &str) -> Option<usize> {
        let (name, rest) =
            path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)));
        let &(_, descriptor, offset) =
            self.fields.iter().find(|field| field.0 == name.as_bytes())?;
        let within =
            rest.map_or(Some(0), |rest| Self::at(self.memory, descriptor)?.offset(rest))?;
        usize::try_from(offset).ok()?.checked_add(within).filter(|&offset| offset < self.size)
    }
}
