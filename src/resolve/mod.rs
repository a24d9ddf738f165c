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
mod interpreted;
mod kernel_stack;
mod locate;
mod process;
mod remaps;
mod running;
mod runtimes;
mod scale;
mod space;
mod stacks;
mod sums;

pub use assemble::Assembler;
pub use locate::{Located, Locator};
