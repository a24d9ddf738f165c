//! Reads a sleeping thread's memory without stopping it. A read takes the process's mmap lock,
//! which can be held for ever, so each has a deadline.

use crate::deadline::Deadline;
use crate::model::{Pid, Tid};
use crate::unwind::StackCopy;
use rustc_hash::FxHashSet;
use std::ops::Range;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(1);
const PAGE: u64 = 4096;

/// Reads for one drain. A process that does not answer is not asked again.
#[derive(Default)]
pub struct Memory {
    deadline: Deadline,
    stuck: FxHashSet<Pid>,
}

impl Memory {
    /// Gives every process another chance.
    pub fn forgive(&mut self) {
        self.stuck.clear();
    }

    /// What can be read of a range. It goes through the thread, since the leader may have exited.
    pub fn read(&mut self, pid: Pid, tid: Tid, range: Range<u64>) -> StackCopy {
        if range.is_empty() || self.stuck.contains(&pid) {
            return StackCopy::default();
        }
        self.deadline.run(PATIENCE, move || read_around_holes(tid, range)).unwrap_or_else(|| {
            tracing::warn!("the memory of process {pid} is locked, so its open waits lack stacks");
            self.stuck.insert(pid);
            StackCopy::default()
        })
    }
}

fn read_around_holes(tid: Tid, Range { mut start, end }: Range<u64>) -> StackCopy {
    let mut pieces = Vec::new();
    while start < end {
        let mut bytes = vec![0u8; (end - start) as usize];
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: start as *mut _, iov_len: bytes.len() };
        // SAFETY: the kernel writes to `bytes` alone, and checks the remote range itself.
        let read = unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, &remote, 1, 0) };
        bytes.truncate(read.max(0) as usize);
        let reached = start + bytes.len() as u64;
        if !bytes.is_empty() {
            pieces.push((start, bytes));
        }
        // A read stops at the first page that it cannot have.
        start = (reached / PAGE + 1).saturating_mul(PAGE);
    }
    StackCopy { pieces }
}
