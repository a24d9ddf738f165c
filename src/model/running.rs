//! Time that a thread spent on a CPU.

use super::{Cgroup, Stack, Thread, Timestamp};
use std::sync::Arc;
use std::time::Duration;

/// A thread's running time at one stack, within one period.
///
/// The values of a thread add up to its exact time on a CPU. How that divides among stacks is
/// estimated from samples: its own, or if it ran too briefly for that, those of its like.
#[derive(Clone, Debug, PartialEq)]
pub struct Running {
    pub thread: Arc<Thread>,
    pub cgroup: Arc<Cgroup>,
    pub stack: Arc<Stack>,
    /// A moment at which the thread lived, and if it has samples of its own, that of one.
    pub time: Timestamp,
    pub cpu: u32,
    pub duration: Duration,
    /// How many samples the estimate rests on. One that several threads share counts for one.
    pub samples: u64,
}
