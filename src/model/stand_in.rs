//! Threads and processes that stand for many, in a summary of history.

use super::{Name, Pid, Thread, Tid};

/// Their ids lie between the kernel's, which end at 2²², and those of kinds of task.
const FIRST: u32 = 1 << 29;

/// The name of the process that stands for those of any name.
pub const OTHERS: &str = "[other]";

/// FNV-1a, so that every release and every period gives a name the same number.
pub(super) fn number_of(bytes: impl IntoIterator<Item = u8>) -> u32 {
    let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(0x100_0193);
    bytes.into_iter().fold(0x811c_9dc5, mix)
}

impl Thread {
    /// Stands for any number of a process's threads, so its time can exceed the recording's.
    pub fn stand_in(pid: Pid, process: Name, comm: Name) -> Self {
        let number = number_of(pid.0.to_le_bytes().into_iter().chain(comm.bytes()));
        Self { pid, tid: Tid(FIRST | (number % FIRST)), comm, process }
    }

    pub fn is_stand_in(&self) -> bool {
        (FIRST..2 * FIRST).contains(&self.tid.0)
    }
}

impl Pid {
    /// Stands for any number of processes that have a name and a cgroup in common.
    pub fn stand_in(process: &str, cgroup: &str) -> Self {
        Self(FIRST | (number_of(process.bytes().chain(cgroup.bytes())) % FIRST))
    }

    pub fn is_stand_in(self) -> bool {
        (FIRST..2 * FIRST).contains(&self.0)
    }
}
