//! Turns raw events into waits, in two stages that each have a thread.
//!
//! [`Locator`] follows what is mapped where, and finishes stacks. It must keep up, since the
//! kernel waits for its rules. [`Assembler`] names frames and does the accounts, and may lag.

mod accounts;
mod aging;
mod assemble;
mod catalog;
mod cgroups;
mod held_files;
mod kernel_stack;
mod locate;
pub mod proc_maps;
mod process;
mod remaps;
mod runtimes;
mod scale;
mod scripts;
mod space;
mod stacks;
mod sums;
mod text_copy;

pub use assemble::Assembler;
pub use locate::{Located, Locator};
