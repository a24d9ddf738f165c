//! Changes what a snapshot's chunks hold, but not where they lie.

use super::snapshot::{self, Chunk, QUIRKS, word};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// A larger chunk is chosen no more often than one of this size.
const MAX_WEIGHT: usize = 4096;
const EDGES: [u64; 8] =
    [0, 1, 0xffff, i32::MAX as u64, u32::MAX as u64, i64::MAX as u64, 1 << 63, u64::MAX];

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.0);
        self.0 as usize % bound.max(1)
    }

    /// The address of a field and the rest of its chunk. Much of memory is zero and unused.
    fn field(&mut self, input: &[u8], chunks: &[Chunk]) -> Chunk {
        let weight = |chunk: &Chunk| chunk.1.len().min(MAX_WEIGHT);
        let rivals = [1, 1, 4, 32][self.below(4)];
        let drawn = (0..rivals).map(|_| &chunks[self.below(chunks.len())]);
        let (address, range) = drawn.max_by_key(|chunk| weight(chunk)).unwrap();
        let alignment = [8, 8, 4, 1][self.below(4)];
        let mut offset = 0;
        for _ in 0..8 {
            offset = self.below(range.len()) / alignment * alignment;
            if word(&input[range.start + offset..]) != Some(0) {
                break;
            }
        }
        (address.wrapping_add(offset as u64), range.start + offset..range.end)
    }
}

/// `as_bytes` mutates a few bytes in place, as the fuzzer would any input.
pub fn mutate(input: &mut [u8], seed: u32, as_bytes: impl Fn(&mut [u8])) {
    let Some((_, chunks)) = snapshot::parse(input).filter(|it| !it.1.is_empty()) else { return };
    let mut dice = Dice(seed.into());
    if dice.below(16) == 0 {
        input[dice.below(QUIRKS)] = (dice.below(2) * dice.below(256)) as u8;
    }
    // A run is slow, and most fields matter to one frame alone.
    for _ in 0..1 << dice.below(4) {
        let [(own, field), (other, others)] = [(); 2].map(|()| dice.field(input, &chunks));
        let old = word(&input[field.start..]).unwrap_or(0);
        let step = (dice.below(33) as u64).wrapping_sub(16) << (3 * dice.below(2));
        let (value, width) = match dice.below(8) {
            0 => (EDGES[dice.below(EDGES.len())], [1, 2, 4, 8][dice.below(4)]),
            1 => (EDGES[dice.below(EDGES.len())].wrapping_add(step), 8),
            2 => (old.wrapping_add(step), 8),
            3 => (old ^ (1 << dice.below(64)), 8),
            // Pointers to the wrong object, or in a circle. Their tags stay.
            4 => ([other, own.wrapping_add(step)][dice.below(2)] & !7 | old & 7, 8),
            5 => (word(&input[others.start..]).unwrap_or(0), 8),
            _ => {
                as_bytes(&mut input[field.start..][..field.len().min(32)]);
                continue;
            }
        };
        let width = field.len().min(width);
        input[field.start..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
}
