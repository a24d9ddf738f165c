//! The daemon's own process: its memory, and its word to systemd.

use sd_notify::NotifyState;

/// Does nothing outside systemd.
pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// Resident bytes of this process's own data.
pub fn resident_bytes() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = |field| statm.split(' ').nth(field).and_then(|pages| pages.parse().ok());
    let own: u64 = pages(1).unwrap_or(0u64).saturating_sub(pages(2).unwrap_or(0));
    own * rustix::param::page_size() as u64
}

/// glibc gives each thread a heap of its own, and each heap stays at its peak.
pub fn limit_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set numbers in the allocator.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

/// Returns freed pages to the system.
pub fn trim_heaps() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's locks and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
