//! The few ways back from the rest of the program to the kernel, and what capture asks of it.

use super::event::{AddressSpace, Event, Generation, ObjectRef, Sleeper};
use crate::model::{Pid, Tid};
use crate::runtime::{Found, Lock, Runtime};
use crate::unwind::Lesson;
use anyhow::Result;
use std::ffi::OsStr;

/// What resolving tells and asks the kernel.
pub struct Feedback {
    pub recipes: Box<dyn Recipes>,
    pub generations: Box<dyn Generations>,
    pub interpreters: Box<dyn Interpreters>,
    pub code_sizes: Box<dyn CodeSizes>,
}

/// The recipes that the kernel walks stacks by.
pub trait Recipes: Send {
    /// `anywhere` is as in [`Copied`](super::Copied). What such stacks teach displaces nothing that
    /// waits have taught.
    fn learn(&mut self, generation: Generation, lesson: &Lesson, anywhere: bool);
}

/// Which recipes apply to a process.
pub trait Generations: Send {
    /// Moves a process from the generation that it was born with to another, or with `None`
    /// forgets that it was moved.
    fn reassign(&mut self, pid: Pid, born_with: Generation, to: Option<Generation>) -> Result<()>;
}

/// Which processes have interpreted frames.
pub trait Interpreters: Send {
    /// Says which interpreter the processes of a generation have. The first of a runtime has its
    /// walker loaded, in the background.
    fn announce(&mut self, generation: Generation, found: &Found) -> Result<()>;

    fn withdraw(&mut self, generation: Generation);

    /// Passes on [`Interpreter::hints`](crate::runtime::Interpreter::hints).
    fn hint(&mut self, generation: Generation, pid: Pid, hints: &[(u64, u64)]);
}

/// Tells how much executable memory a process has, without taking any lock of its.
pub trait CodeSizes: Send {
    /// Its pages of code, or zero once it has exited.
    fn of(&self, space: AddressSpace) -> Option<u32>;

    /// The positions of the spaces whose numbers may no longer be these. It is cheaper than asking
    /// for each.
    fn doubtful(&self, sizes: &[(AddressSpace, u32)]) -> Vec<usize>;

    /// Says that no tick is needed while these numbers hold, or with `None` that ticks are needed.
    fn rest(&self, sizes: Option<Vec<(AddressSpace, u32)>>);
}

/// Reads processes from outside, which the kernel's side cannot: above all the memory of threads
/// that sleep through a drain.
pub trait Inspector: Send {
    /// The runtimes that these processes and this program are likely to have.
    fn forecast(&self, processes: Vec<Pid>, program: Option<&OsStr>) -> Vec<&'static Runtime>;

    /// A drain begins, and what was read before it is stale.
    fn begin_drain(&mut self);

    /// These sleepers' stacks are asked for next. Reading them together is cheaper.
    fn expect(&mut self, sleepers: &[Sleeper]);

    /// The events that define a sleeper's user stack.
    fn read_stack(&mut self, sleeper: &Sleeper) -> Vec<Event>;

    /// What it waits on, where only its memory tells.
    fn read_object(&mut self, sleeper: &Sleeper) -> Option<ObjectRef>;

    /// The lock of its runtime's that it waits for.
    fn runtime_lock(&mut self, sleeper: &Sleeper) -> Option<Lock>;

    /// The holder of the mutex at an address, by its id in its own PID namespace.
    fn mutex_owner(&mut self, pid: Pid, tid: Tid, address: u64) -> Option<u32>;
}
