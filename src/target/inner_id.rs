//! A thread's id as its own process knows it.

use crate::model::{Pid, Tid};

/// The id of a living thread in its own PID namespace.
pub fn inner_id(pid: Pid, tid: Tid) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/task/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
    ids.split_whitespace().next_back()?.parse().ok()
}
