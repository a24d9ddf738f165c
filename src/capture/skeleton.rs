//! The generated skeleton, and with it the types that BPF and Rust share.

use plain::Plain;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/offcpu.skel.rs"));
}

pub use generated::{OffcpuSkel, OffcpuSkelBuilder, OpenOffcpuSkel, types as c};

/// The most frames in either half of a stack.
pub const MAX_FRAMES: usize = c::limit::MAX_FRAMES.0 as usize;

/// A shared type, which the kernel hands us as unaligned bytes.
pub trait Shared: Plain + Default {
    /// Reads a value whose unused end may have been left out.
    fn read(bytes: &[u8]) -> Self {
        let mut value = Self::default();
        // SAFETY: `Plain` types take any bytes, and the shared ones have no padding.
        let target = unsafe { plain::as_mut_bytes(&mut value) };
        let length = target.len().min(bytes.len());
        target[..length].copy_from_slice(&bytes[..length]);
        value
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the shared types have no padding, so every byte is initialized.
        unsafe { plain::as_bytes(self) }
    }
}

macro_rules! shared {
    ($($name:ident)*) => {$(
        // SAFETY: these are `repr(C)` and made of integers alone, so any bytes are a value.
        unsafe impl Plain for c::$name {}
        impl Shared for c::$name {}
    )*};
}

shared! {
    cgroup_record code_record counters generation_key head interpreted_record open_record path_record
    registers_record runtime sighting_record socket_record stack_record target task_record
    thread_record unchanged_record wait_key wait_record wait_sum
}
