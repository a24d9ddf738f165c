//! How much of history has to go for its disk not to fill.

use super::files::Segment;
use std::io;
use std::path::Path;

/// History shrinks no further than this fraction of a disk. Below it, something else fills the
/// disk and would take the room, and history may be what explains that incident.
const KEPT_FRACTION: u64 = 20;
/// The open segment, its closed copy, and the next.
const SPARE_FILES: u64 = 3;

/// A file system at one moment.
pub struct Disk {
    block_size: u64,
    blocks: Supply,
    inodes: Supply,
}

/// Both are zero where a file system has no limit.
struct Supply {
    total: u64,
    free: u64,
}

impl Disk {
    pub fn of(directory: &Path) -> io::Result<Self> {
        let disk = rustix::fs::statvfs(directory)?;
        Ok(Self {
            block_size: disk.f_frsize.max(1),
            blocks: Supply { total: disk.f_blocks, free: disk.f_bavail },
            inodes: Supply { total: disk.f_files, free: disk.f_favail },
        })
    }

    /// The bytes that history can have, when it has `size` now. `None` without a limit.
    pub fn room(&self, size: u64) -> Option<u64> {
        let free = self.blocks.free.saturating_mul(self.block_size);
        (self.blocks.total > 0).then_some(size.saturating_add(free))
    }

    /// How many of these segments, from the oldest on, must go for `wanted` bytes to be free.
    pub fn surplus(&self, segments: &[Segment], wanted: u64) -> usize {
        let blocks = |bytes: u64| bytes.div_ceil(self.block_size);
        let sizes: Vec<_> = segments.iter().map(|segment| blocks(segment.size)).collect();
        let for_blocks = self.blocks.surplus(&sizes, blocks(wanted));
        for_blocks.max(self.inodes.surplus(&vec![1; segments.len()], SPARE_FILES))
    }
}

impl Supply {
    /// How many of these holdings, from the first on, must go for `wanted` to be free.
    fn surplus(&self, holdings: &[u64], wanted: u64) -> usize {
        let (mut held, mut free, mut count) = (holdings.iter().sum::<u64>(), self.free, 0);
        while self.total > 0 && free < wanted && held > self.total / KEPT_FRACTION {
            held -= holdings[count];
            free += holdings[count];
            count += 1;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_gives_up_what_is_wanted_but_keeps_a_twentieth_of_the_disk() {
        let surplus = |total, free, wanted| Supply { total, free }.surplus(&[10; 10], wanted);
        assert_eq!(surplus(200, 30, 30), 0);
        assert_eq!(surplus(200, 5, 30), 3);
        assert_eq!(surplus(1000, 0, 1000), 5);
        assert_eq!(surplus(2000, 0, 30), 0);
        assert_eq!(surplus(0, 0, 30), 0);
    }
}
