//! User stacks without frame pointers. `docs/stacks.md` says what is covered, and how.

pub mod arch;
mod cfi;
mod flow;
mod go;
mod image;
mod root;
mod row;
mod sites;
#[cfg(test)]
mod tests;
mod walk;

pub use walk::Unwinder;

use crate::symbols::Binary;
use std::ops::Range;
use std::sync::Arc;

/// How the kernel finds the caller's frame at one code address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipe {
    /// The caller's stack pointer (the CFA) is `base + offset`. Saved values lie the given number
    /// of bytes below the CFA. All are multiples of 8 and under 8 MiB.
    Step {
        base: Base,
        offset: u32,
        /// `None`: the frame pointer is unchanged.
        saved_fp: Option<u32>,
        /// `None`: the return address is in the link register.
        saved_return: Option<u32>,
    },
    /// The signal return trampoline: the kernel's signal frame lies at the stack pointer.
    Signal,
    /// The entry point of a thread or a coroutine.
    Outermost,
    /// No stack can be finished from here, so copying it out is no use.
    DeadEnd,
}

/// The register that a frame's size is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    StackPointer,
    FramePointer,
    /// The frame pointer, of code that may not keep one.
    PresumedFramePointer,
    /// The frame pointer, which points into another stack.
    FramePointerElsewhere,
}

/// The registers to unwind from.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "one at a time, and never stored")]
pub enum Registers {
    /// The thread's innermost frame: the first words of the kernel's `struct pt_regs`.
    All([u64; 34]),
    /// A frame that the kernel's walk reached. `interrupted`: `ip` is not a return address.
    Frame { ip: u64, sp: u64, fp: u64, interrupted: bool },
}

/// Chunks of a thread's stack, by address. Absent pages leave holes.
#[derive(Default)]
pub struct StackCopy {
    pub chunks: Vec<(u64, Vec<u8>)>,
}

impl StackCopy {
    fn byte(&self, address: u64) -> Option<u8> {
        self.rest(address).map(|rest| rest[0])
    }

    /// What one chunk holds from an address on. Never empty.
    fn rest(&self, address: u64) -> Option<&[u8]> {
        self.chunks.iter().find_map(|(start, bytes)| {
            let rest = bytes.get(usize::try_from(address.checked_sub(*start)?).ok()?..)?;
            (!rest.is_empty()).then_some(rest)
        })
    }

    fn word(&self, address: u64) -> Option<u64> {
        if let Some(&bytes) = self.rest(address)?.first_chunk() {
            return Some(u64::from_le_bytes(bytes));
        }
        let mut bytes = (0..8).rev().map(|index| self.byte(address.checked_add(index)?));
        bytes.try_fold(0, |word, byte| Some(word << 8 | u64::from(byte?)))
    }
}

/// What is mapped at a code address.
pub enum Code<'a> {
    File {
        binary: &'a Arc<Binary>,
        file_offset: u64,
    },
    Anonymous,
    /// Code whose frames a runtime's walker has been through. Each run of them ends just below one
    /// of these addresses, with a frame record that leads back into native code.
    Generated {
        ends: &'a [u64],
    },
    Unmapped,
}

/// An unwound stack.
#[derive(Default)]
pub struct Unwound {
    /// From the starting `ip` outward. Only addresses in mapped code.
    pub frames: Vec<UserFrame>,
    /// One for each frame.
    pub stack_pointers: Vec<u64>,
    pub complete: bool,
    /// The recipes that were used, where the kernel can follow them.
    pub lessons: Vec<Lesson>,
}

/// A recipe, and where it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct Lesson {
    /// A frame's lookup address.
    pub address: u64,
    pub recipe: Recipe,
    pub reach: Reach,
}

/// The frames that a lesson is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    /// Those that return to just behind its address.
    Return,
    /// Those that are stopped anywhere in this range. In generated code, also those that return into it.
    Range(Range<u64>),
    /// None: the address is a key for a return address that no call left.
    Planted,
}

/// One frame of a user stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UserFrame {
    pub address: u64,
    /// The thread stood at `address` (the innermost frame, or one under a signal frame).
    pub interrupted: bool,
}

impl UserFrame {
    /// The address to look up: a return address lies one past its call.
    pub fn lookup(self) -> u64 {
        self.address.wrapping_sub(u64::from(!self.interrupted))
    }
}
