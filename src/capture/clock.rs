//! The kernel's monotonic clock.

use crate::model::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use std::sync::LazyLock;

/// BPF programs and perf events know nothing of the offset that a time namespace gives us.
static OFFSET: LazyLock<i64> = LazyLock::new(|| {
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic")).unwrap_or_default();
    let parts = line.split_whitespace().filter_map(|part| part.parse::<i64>().ok());
    parts.zip([1_000_000_000, 1]).map(|(part, unit)| part * unit).sum()
});

/// The present, as the BPF programs would stamp it.
pub fn now() -> Timestamp {
    let time = clock_gettime(ClockId::Monotonic);
    Timestamp((time.tv_sec * 1_000_000_000 + time.tv_nsec - *OFFSET) as u64)
}

/// A duration as the BPF programs count it, capped where sums of a few cannot overflow.
pub fn nanoseconds(duration: std::time::Duration) -> u64 {
    duration.as_nanos().min(1 << 62) as u64
}

/// The CPU time that this thread has used.
pub fn of_this_thread() -> std::time::Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

/// The length of the kernel's tick, in nanoseconds.
pub fn jiffy() -> u64 {
    rustix::time::clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64
}
