//! Shares out the descriptors that may go to the files of targets, so that sockets, history and
//! the files that are read for a moment always find one.

use rustix::process::{Resource, getrlimit};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// Two thirds of those that were free when the first was asked for.
static ALLOWED: LazyLock<usize> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let in_use = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    limit.saturating_sub(in_use) / 3 * 2
});

/// Stands for one descriptor for as long as it lives.
pub struct Ration(());

impl Ration {
    pub fn take() -> Self {
        TAKEN.fetch_add(1, Relaxed);
        Self(())
    }

    /// Whether another file may be opened.
    pub fn is_left() -> bool {
        TAKEN.load(Relaxed) < *ALLOWED
    }

    /// Whether a file may also stay open while nothing needs it.
    pub fn is_plenty() -> bool {
        TAKEN.load(Relaxed) < *ALLOWED / 2
    }
}

impl Drop for Ration {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Relaxed);
    }
}
