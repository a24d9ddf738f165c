//! Binaries, and the names of addresses in them.
//!
//! [`Binaries`] opens what a process maps while it still can, and [`Namer`] names addresses later.
//! Every file here may be hostile, so it is read with bounded, positioned reads, and blazesym sees
//! only checked copies (`image`).

mod binaries;
mod binary;
mod debug_file;
mod debuginfod;
mod dwarf;
mod elf;
mod functions;
mod go;
mod image;
pub mod kernel;
mod late;
mod namer;
pub mod names;
pub mod perf_map;
mod ration;
mod root;
pub mod sources;
mod symbol_table;
#[cfg(test)]
mod tests;

pub use binaries::{Binaries, Identity, MappedFile};
pub use binary::{Binary, KnownBinary};
pub use elf::Elf;
pub use go::{GoFunction, GoSections, GoTable};
pub use kernel::Kernel;
pub use late::LateFrames;
pub use namer::Namer;
pub use perf_map::PerfMap;
pub use ration::Ration;
