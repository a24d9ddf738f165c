//! Samples tasks that wait without a thread, by reading their runtime's list of them from outside.
//!
//! A runtime is one folder here, which the rest knows only as a [`Scheduler`] in [`ALL`]. The
//! `sampler` decides when to read whom, and a `roster` turns the readings into a census.

#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod go;
mod memory;
mod places;
mod roster;
mod sampler;
mod signer;

pub use sampler::Sampler;

use crate::model::{Mapping, Name, Object, Pid, Stack, TaskState, Timestamp};
use crate::symbols::{Binary, Elf};
use memory::Memory;
use std::ops::Range;
use std::sync::{Arc, Weak};

const ALL: [&Scheduler; 1] = [&go::SCHEDULER];

/// A runtime with tasks of its own.
struct Scheduler {
    /// What people call them.
    tasks: &'static str,
    /// Whether a binary holds it. This goes by the headers alone, and reads nothing.
    is_in: fn(&Elf) -> bool,
    open: Open,
}

type Open = fn(&Binary, &Arc<Mapping>, &dyn Memory) -> Result<Box<dyn List>, Refusal>;

/// Why a process's tasks cannot be listed.
#[derive(Debug, PartialEq)]
enum Refusal {
    /// It may not have got that far.
    NotYet(&'static str),
    Never(String),
}

/// One process's tasks. Each keeps its position for as long as it lives.
trait List: Send {
    /// How many positions there are. `None` if the list is no longer there.
    fn length(&mut self, memory: &dyn Memory) -> Option<usize>;

    /// One reading for each position, all below the length. `marks` are their last ones, or zero.
    fn read(
        &mut self,
        binary: &Binary,
        memory: &dyn Memory,
        positions: Range<usize>,
        marks: &[u64],
    ) -> Option<Vec<Reading>>;
}

/// What is at one position.
#[derive(Clone)]
enum Reading {
    Vacant,
    /// Its mark is as before, so its stack was not read.
    Unmoved,
    /// The mark changes whenever the task moves. It is zero if that cannot be told.
    At(Spot, u64),
}

/// Where a task stands.
#[derive(Clone)]
struct Spot {
    kind: Name,
    /// Equal ones mostly share an allocation. That of a torn read is `[lost]`.
    stack: Arc<Stack>,
    state: TaskState,
    object: Option<Object>,
}

/// A process with tasks. It is sampled for as long as whoever found it holds on to this.
pub struct Host {
    pid: Pid,
    since: Timestamp,
    scheduler: &'static Scheduler,
    /// An open file keeps its volume busy, so it is only borrowed for each look.
    binary: Weak<Binary>,
    mapping: Arc<Mapping>,
}

impl Host {
    /// If this mapping of code brings a runtime with tasks.
    pub fn of(
        pid: Pid,
        since: Timestamp,
        binary: &Arc<Binary>,
        mapping: &Arc<Mapping>,
    ) -> Option<Arc<Self>> {
        let elf = binary.elf()?;
        let scheduler = ALL.into_iter().find(|scheduler| (scheduler.is_in)(elf))?;
        let (binary, mapping) = (Arc::downgrade(binary), mapping.clone());
        Some(Arc::new(Self { pid, since, scheduler, binary, mapping }))
    }
}
