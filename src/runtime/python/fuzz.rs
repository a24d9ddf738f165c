//! The fuzz target for what is read of a Python process.

use super::{Code, Function, SleeperWalk, Walker, layout};
use crate::runtime::Asleep;

/// A byte that chooses the version of CPython, then its memory, which every address leads into.
/// Its start is also taken for a name and for a line table.
pub fn run(input: &[u8]) {
    let Some((version, memory @ [_, ..])) = input.split_first() else { return };
    let minor = u16::from(10 + version % 5);
    for first_line in [i32::MIN, 1, i32::MAX] {
        let code = Function::new(minor, memory, memory, first_line, memory);
        for position in [-1, 0, 2, 50, 1000, i32::MAX] {
            code.symbols(position);
        }
    }

    let read = |address: u64, length: usize| {
        let rest = &memory[address as usize % memory.len()..];
        rest[..length.min(rest.len())].to_vec()
    };
    let debug_offsets = |count| {
        let cookie = u64::from_le_bytes(*b"xdebugpy");
        let offsets = memory.iter().rev().cycle().map(|&byte| u64::from(byte));
        Some([cookie, 0, 0].into_iter().chain(offsets).take(count as usize).collect())
    };
    let Ok(layout) = layout::of(minor, debug_offsets) else { return };
    let mut walker = Walker::new(layout);
    let (stack, codes) = walker.walk(&read, &Asleep::at(0), 16);
    for ((_, _, position), (_, code)) in stack.place(&[0, 64, 512]).into_iter().zip(codes) {
        code.symbols(position);
    }
}
