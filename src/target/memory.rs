//! Reads a sleeping thread's memory without stopping it. A read takes the process's mmap lock,
//! which can be held for ever, so each has a deadline.

use crate::deadline::Deadline;
use crate::model::{Pid, Tid};
use crate::unwind::StackCopy;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(1);
const PAGE: u64 = 4096;

/// Reads for one drain. A process that does not answer is not asked again.
#[derive(Default)]
pub struct Memory {
    deadline: Deadline,
    stuck: FxHashSet<Pid>,
    ahead: FxHashMap<(Tid, Range<u64>), StackCopy>,
}

impl Memory {
    /// Gives every process another chance.
    pub fn forgive(&mut self) {
        self.stuck.clear();
        self.ahead.clear();
    }

    /// Runs a job that reads a process's memory, unless that hangs.
    pub fn run<T: Send + 'static>(
        &mut self,
        pid: Pid,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        if self.stuck.contains(&pid) {
            return None;
        }
        let outcome = self.deadline.run(PATIENCE, job);
        if outcome.is_none() {
            tracing::warn!("the memory of process {pid} is locked, so its open waits lack stacks");
            self.stuck.insert(pid);
        }
        outcome
    }

    /// Exactly `N` bytes.
    pub fn array<const N: usize>(&mut self, pid: Pid, tid: Tid, address: u64) -> Option<[u8; N]> {
        self.run(pid, move || read_until_hole(tid, address, N))?.try_into().ok()
    }

    /// Reads these ranges in one go, for `read` to hand out. If that hangs, `read` finds out where.
    pub fn read_ahead(&mut self, ranges: impl Iterator<Item = (Pid, Tid, Range<u64>)>) {
        let wanted =
            ranges.filter(|(pid, _, range)| !self.stuck.contains(pid) && !range.is_empty());
        let wanted: Vec<_> = wanted.map(|(_, tid, range)| (tid, range)).collect();
        let read =
            |(tid, range): (Tid, Range<u64>)| ((tid, range.clone()), read_around_holes(tid, range));
        let job = (wanted.len() > 1).then_some(move || wanted.into_iter().map(read).collect());
        self.ahead = job.and_then(|job| self.deadline.run(PATIENCE, job)).unwrap_or_default();
    }

    /// What can be read of a range.
    pub fn read(&mut self, pid: Pid, tid: Tid, range: Range<u64>) -> StackCopy {
        if let Some(copy) = self.ahead.remove(&(tid, range.clone())) {
            return copy;
        }
        if range.is_empty() {
            return StackCopy::default();
        }
        self.run(pid, move || read_around_holes(tid, range)).unwrap_or_default()
    }
}

/// Reads up to the first page that cannot be had. It goes through a thread, since the leader may
/// have exited.
pub fn read_until_hole(tid: Tid, address: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0u8; size];
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: size };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: size };
    // SAFETY: the kernel writes to `bytes` alone, and checks the remote range itself.
    let read = unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, &remote, 1, 0) };
    bytes.truncate(read.max(0) as usize);
    bytes
}

fn read_around_holes(tid: Tid, Range { mut start, end }: Range<u64>) -> StackCopy {
    let mut chunks = Vec::new();
    while start < end {
        let bytes = read_until_hole(tid, start, (end - start) as usize);
        let reached = start + bytes.len() as u64;
        if !bytes.is_empty() {
            chunks.push((start, bytes));
        }
        start = (reached / PAGE + 1).saturating_mul(PAGE);
    }
    StackCopy { chunks }
}
