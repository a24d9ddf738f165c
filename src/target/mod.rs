//! Reads a process from outside, without stopping it: its mappings and its memory.

mod forecast;
mod interpreters;
mod limits;
mod memory;
pub mod proc_maps;
mod sleepers;
pub mod text_copy;
pub mod titles;

pub use interpreters::KnownInterpreters;
pub use limits::Limits;
pub use memory::read_until_hole;
pub use sleepers::Sleepers;
