//! The parts of a real process that offcpud reads, as one input.
//!
//! Two bytes of [quirks](Memory) and a [`Program`] come first. Then follow chunks, each an address,
//! a size and so many bytes. The first chunk is no memory, but the threads.

use crate::model::Mapping;
use crate::runtime::{self, Asleep, Found, Loaded};
use crate::symbols::{Binary, Elf};
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

pub const QUIRKS: usize = 2;
/// After so many reads the process is gone. Lists that lead in circles would take most of the time.
const MAX_READS: u32 = 50_000;
/// A real read allocates all that is asked for.
const MAX_READ: usize = 32 << 20;
const MAX_MADE_UP: usize = 4096;

/// The mapping of code that brings the runtime. Its file is taken as it is.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    pub path: PathBuf,
    pub range: Range<u64>,
    pub file_offset: u64,
}

pub struct Opened {
    pub binary: Arc<Binary>,
    pub mapping: Arc<Mapping>,
    pub found: Option<Found>,
}

impl Program {
    pub fn open(&self) -> Option<Opened> {
        let Self { ref path, range: Range { start, end }, file_offset } = *self;
        let binary = Arc::new(Binary::new(path.clone(), Elf::parse(File::open(path).ok()?)?, None));
        let (elf, module) = (binary.elf()?, binary.module().clone());
        let bias = start.wrapping_sub(elf.address_of(file_offset)?);
        let found = runtime::find(&Loaded { elf, file_name: &module.file_name(), bias });
        let mapping = Arc::new(Mapping { start, end, file_offset, module });
        Some(Opened { binary, mapping, found: found.and_then(Result::ok) })
    }
}

/// An address, and where its bytes lie in the input.
pub type Chunk = (u64, Range<usize>);

pub fn parse(input: &[u8]) -> Option<(Program, Vec<Chunk>)> {
    let (program, mut rest) = postcard::take_from_bytes(input.get(QUIRKS..)?).ok()?;
    let next = || {
        let [address, size] = [word(rest.split_off(..8)?)?, word(rest.split_off(..8)?)?];
        let start = input.len() - rest.len();
        Some((address, start..start + rest.split_off(..size as usize)?.len()))
    };
    Some((program, std::iter::from_fn(next).collect()))
}

pub fn write(program: &Program, chunks: impl Iterator<Item = (u64, Vec<u8>)>) -> Vec<u8> {
    let mut out = postcard::to_extend(program, vec![0; QUIRKS]).unwrap();
    for (address, bytes) in chunks {
        out.extend([address, bytes.len() as u64].map(u64::to_le_bytes).as_flattened());
        out.extend(bytes);
    }
    out
}

pub fn word(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.first_chunk()?))
}

/// Each is its thread pointer and its registers, and the main one is first.
pub fn threads(bytes: &[u8]) -> Vec<Asleep> {
    let thread = |(index, words): (usize, &[[u8; 8]; 35])| {
        let [thread_pointer, registers @ ..] = words.map(u64::from_le_bytes);
        Asleep { thread_pointer, is_main: index == 0, registers }
    };
    bytes.as_chunks().0.as_chunks().0.iter().enumerate().map(thread).collect()
}

/// If the first quirk is odd, addresses outside of all chunks lead into one. The second, unless it
/// is zero, says how many reads pass between two that come out changed, as in a process that runs.
pub struct Memory<'a> {
    pub input: &'a [u8],
    /// By address.
    pub chunks: &'a [Chunk],
    pub reads: Cell<u32>,
}

impl Memory<'_> {
    pub fn read(&self, address: u64, size: usize) -> Vec<u8> {
        assert!(size <= MAX_READ, "a read of {size} bytes");
        let count = self.reads.replace(self.reads.get() + 1) + 1;
        let bytes = (count <= MAX_READS).then(|| self.at(address, size)).flatten();
        let mut bytes = bytes.unwrap_or_default();
        if count.is_multiple_of(self.input[1].into()) && !bytes.is_empty() {
            let at = count as usize % bytes.len();
            bytes[at] ^= 1 << (self.input[0] >> 5);
        }
        bytes
    }

    fn at(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let held = || {
            let below = self.chunks.partition_point(|chunk| chunk.0 <= address);
            let (start, range) = self.chunks[..below].last()?;
            let rest = self.input[range.clone()].get(address.checked_sub(*start)? as usize..)?;
            (!rest.is_empty()).then(|| rest[..size.min(rest.len())].to_vec())
        };
        let made_up = || {
            let (_, range) = &self.chunks[(address as usize / 8).checked_rem(self.chunks.len())?];
            let (bytes, size) = (&self.input[range.clone()], size.min(MAX_MADE_UP));
            let bytes = &bytes[..size.min(bytes.len())];
            let mut repeated = bytes.repeat(size.div_ceil(bytes.len().max(1)));
            repeated.truncate(size);
            Some(repeated)
        };
        held().or_else(|| (self.input[0] % 2 == 1).then(made_up)?)
    }
}
