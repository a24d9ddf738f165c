//! Code that a program has copied out of its own file, to put it on huge pages.
//!
//! The copy lies where the file's code did, but /proc calls it anonymous. It is known by its bytes.

use super::read_until_hole;
use crate::model::{Segment, Tid};
use crate::symbols::Binary;
use std::ops::Range;

const PF_X: u32 = 1;
/// How much is compared, at each of three places. Two must agree: a debugger or a hot patch can
/// have changed the third.
const COMPARED_BYTES: u64 = 256;

/// Where a file may be loaded: one of its offsets, and the address that is known to hold it.
#[derive(Clone, Copy)]
pub struct Anchor {
    pub address: u64,
    pub file_offset: u64,
}

/// The part of `range` that holds the binary's code, and the file offset of its start. It reads the
/// process's memory, and so may hang.
pub fn find(
    thread: Tid,
    range: &Range<u64>,
    binary: &Binary,
    anchor: Anchor,
) -> Option<(Range<u64>, u64)> {
    let (elf, page) = (binary.elf()?, rustix::param::page_size() as u64);
    // Segments can share a page of the file, so the anchor can belong to either.
    let holds_anchor = |segment: &&Segment| {
        let end = segment.file_offset.saturating_add(segment.file_size);
        (segment.file_offset / page * page..end).contains(&anchor.file_offset)
    };
    for home in elf.segments.iter().filter(holds_anchor) {
        let linked_at =
            home.address.wrapping_sub(home.file_offset).wrapping_add(anchor.file_offset);
        let bias = anchor.address.wrapping_sub(linked_at);
        for code in elf.segments.iter().filter(|segment| segment.flags & PF_X != 0) {
            let start = code.address.wrapping_add(bias);
            let shared =
                range.start.max(start)..range.end.min(start.saturating_add(code.file_size));
            let Some(last) =
                shared.end.checked_sub(COMPARED_BYTES).filter(|&at| at >= shared.start)
            else {
                continue;
            };
            let offset_of = |address: u64| code.file_offset.wrapping_add(address - start);
            let agrees = |address: &u64| {
                let in_memory = read_until_hole(thread, *address, COMPARED_BYTES as usize);
                in_memory.iter().any(|&byte| byte != 0)
                    && elf.read(offset_of(*address), COMPARED_BYTES) == Some(in_memory)
            };
            let places = [shared.start, shared.start.midpoint(last), last];
            if places.into_iter().filter(agrees).count() >= 2 {
                // A mapping begins with a page, as perf's readers expect.
                let first = (shared.start / page * page).max(range.start);
                return Some((
                    first..shared.end,
                    offset_of(shared.start).checked_sub(shared.start - first)?,
                ));
            }
        }
    }
    None
}
