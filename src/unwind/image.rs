//! An ELF file's bytes, read through a few cached blocks.

use super::arch::{Arch, Flow};
use crate::model::Segment;
use crate::symbols::{Binary, Elf};
use std::cell::RefCell;
use std::os::unix::fs::FileExt;

const BLOCK_BYTES: u64 = 4096;
const CACHED_BLOCKS: usize = 64;

/// A part of the file, and the address that it is linked at.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

impl From<&Segment> for Extent {
    fn from(segment: &Segment) -> Self {
        Self { offset: segment.file_offset, size: segment.file_size, address: segment.address }
    }
}

/// The blocks that were read last, by their binary and number, the most recent last.
#[derive(Default)]
pub struct Blocks(RefCell<Vec<(BlockId, Vec<u8>)>>);

type BlockId = (u64, u64);

/// Lives for one lookup. Reads are positioned: a mapped file that is cut raises SIGBUS.
pub struct Image<'a> {
    pub arch: &'static Arch,
    pub elf: &'a Elf,
    id: u64,
    cached: &'a Blocks,
}

impl<'a> Image<'a> {
    /// `None` unless the file is open, and holds 64-bit code for `arch`.
    pub fn new(arch: &'static Arch, binary: &'a Binary, cached: &'a Blocks) -> Option<Self> {
        const E_MACHINE: u64 = 18;
        let image = Self { arch, elf: binary.elf()?, id: binary.id(), cached };
        let is_ours = image.elf.is_64 && image.at_most(E_MACHINE, 2) == arch.machine.to_le_bytes();
        is_ours.then_some(image)
    }

    pub fn section(&self, name: &str) -> Option<Extent> {
        let section = self.elf.section(name).filter(|section| !section.is_compressed)?;
        Some(Extent { offset: section.offset, size: section.size, address: section.address })
    }

    /// The segment that holds an address.
    pub fn segment_at(&self, address: u64) -> Option<Extent> {
        self.elf.segments.iter().map(Extent::from).find(|segment| {
            address.checked_sub(segment.address).is_some_and(|inside| inside < segment.size)
        })
    }

    /// What lies from an address to the end of its segment.
    pub fn rest_from(&self, address: u64) -> Option<Extent> {
        let segment = self.segment_at(address)?;
        let inside = address - segment.address;
        let offset = segment.offset.checked_add(inside)?;
        Some(Extent { offset, size: segment.size - inside, address })
    }

    /// The bytes at an address. Fewer where its segment ends.
    pub fn bytes(&self, address: u64, length: usize) -> Vec<u8> {
        self.rest_from(address).map(|rest| self.within(rest, 0, length)).unwrap_or_default()
    }

    /// Bytes of an extent, from `start` within it. Fewer where it ends.
    pub fn within(&self, extent: Extent, start: u64, length: usize) -> Vec<u8> {
        let length = extent.size.saturating_sub(start).min(length as u64);
        self.at_most(extent.offset.wrapping_add(start), length as usize)
    }

    /// Whether these very bytes lie at an address.
    pub fn has(&self, address: u64, bytes: &[u8]) -> bool {
        self.bytes(address, bytes.len()) == bytes
    }

    /// The call instruction that ends at an address.
    pub fn call_before(&self, address: u64) -> Option<Flow> {
        let segment = self.segment_at(address.wrapping_sub(1))?;
        let length = address.wrapping_sub(segment.address).min(8);
        (self.arch.last_call)(&self.bytes(address.wrapping_sub(length), length as usize), address)
    }

    fn at_most(&self, offset: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        let mut cached = self.cached.0.borrow_mut();
        while bytes.len() < length {
            let position = offset.wrapping_add(bytes.len() as u64);
            let number = position / BLOCK_BYTES;
            let block = match cached.iter().rposition(|(cached, _)| *cached == (self.id, number)) {
                Some(index) => cached.remove(index).1,
                None => self.read_block(number),
            };
            let rest = block.get((position % BLOCK_BYTES) as usize..).unwrap_or_default();
            let count = rest.len().min(length - bytes.len());
            bytes.extend_from_slice(&rest[..count]);
            if cached.len() == CACHED_BLOCKS {
                cached.remove(0);
            }
            cached.push(((self.id, number), block));
            if count == 0 {
                break;
            }
        }
        bytes
    }

    fn read_block(&self, number: u64) -> Vec<u8> {
        let mut block = vec![0; BLOCK_BYTES as usize];
        let length = self.elf.file.read_at(&mut block, number * BLOCK_BYTES).unwrap_or(0);
        block.truncate(length);
        block
    }
}
