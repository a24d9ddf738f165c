//! The numbers of `linux/perf_event.h` and of perf's file header, and how records are framed.

use crate::model::{Pid, Tid, Timestamp};
use anyhow::Context;

pub const MAGIC: &[u8; 8] = b"PERFILE2";
pub const FILE_HEADER_SIZE: usize = 104;
pub const RECORD_HEADER_SIZE: usize = 8;
pub const EVENT_NAME: &str = "offcpu-time";
/// The id of that event in our files.
pub const EVENT_ID: u64 = 1;

/// An event in our files.
pub struct Event {
    pub id: u64,
    pub name: &'static str,
    pub config: u64,
}

/// Only an export of running time has the second.
pub const EVENTS: [Event; 2] = [
    Event { id: EVENT_ID, name: EVENT_NAME, config: CONFIG_BPF_OUTPUT },
    Event { id: 2, name: "cpu-clock", config: 0 },
];
pub const TYPE_SOFTWARE: u32 = 1;
pub const CONFIG_BPF_OUTPUT: u64 = 10;
pub const BUILD_ID_SIZE: usize = 20;

pub const CONTEXT_KERNEL: u64 = -128i64 as u64;
pub const CONTEXT_USER: u64 = -512i64 as u64;
/// Entries of a call chain from here up are context markers.
pub const CONTEXT_MAX: u64 = -4095i64 as u64;

pub mod record {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const CGROUP: u32 = 19;
    pub const FINISHED_ROUND: u32 = 68;
    pub const AUXTRACE: u32 = 71;
    pub const EVENT_UPDATE: u32 = 78;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;
}

pub mod misc {
    pub const CPUMODE: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    /// The child does not inherit its parent's mappings.
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
    pub const BUILD_ID_SIZE: u16 = 1 << 15;
}

pub mod field {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const IDENTIFIER: u64 = 1 << 16;
    pub const CGROUP: u64 = 1 << 21;
}

pub mod flag {
    pub const MMAP: u64 = 1 << 8;
    pub const COMM: u64 = 1 << 9;
    pub const TASK: u64 = 1 << 13;
    pub const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub const MMAP2: u64 = 1 << 23;
    pub const COMM_EXEC: u64 = 1 << 24;
    pub const USE_CLOCKID: u64 = 1 << 25;
    pub const CGROUP: u64 = 1 << 32;
    pub const BUILD_ID: u64 = 1 << 34;
}

pub mod feature {
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OSRELEASE: u32 = 4;
    pub const VERSION: u32 = 5;
    pub const ARCH: u32 = 6;
    pub const NRCPUS: u32 = 7;
    pub const CMDLINE: u32 = 11;
    pub const EVENT_DESC: u32 = 12;
    pub const CLOCK_DATA: u32 = 29;
    /// Ours: frames that were named after they had been written.
    pub const LATE_FRAMES: u32 = 63;
}

/// Appends little-endian fields.
pub trait Put {
    fn u32(&mut self, value: u32) -> &mut Self;
    fn u64(&mut self, value: u64) -> &mut Self;
    /// `bytes`, then zeros up to `size`.
    fn padded(&mut self, bytes: &[u8], size: usize) -> &mut Self;
    /// A C string in whole words, cut to `PATH_MAX`.
    fn text(&mut self, text: &[u8]) -> &mut Self {
        let text = &text[..text.len().min(libc::PATH_MAX as usize - 1)];
        self.padded(text, (text.len() + 1).next_multiple_of(8))
    }
    /// A record, whose `body` stays under 64 KiB.
    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self));
    /// What ends every kernel record but a sample.
    fn sample_id(&mut self, pid: Pid, tid: Tid, time: Timestamp) {
        self.u32(pid.0).u32(tid.0).u64(time.0).u64(0).u64(EVENT_ID);
    }
}

impl Put for Vec<u8> {
    fn u32(&mut self, value: u32) -> &mut Self {
        self.extend_from_slice(&value.to_le_bytes());
        self
    }

    fn u64(&mut self, value: u64) -> &mut Self {
        self.extend_from_slice(&value.to_le_bytes());
        self
    }

    fn padded(&mut self, bytes: &[u8], size: usize) -> &mut Self {
        let end = self.len() + size;
        self.extend_from_slice(bytes);
        self.resize(end, 0);
        self
    }

    fn record(&mut self, kind: u32, misc: u16, body: impl FnOnce(&mut Self)) {
        let start = self.len();
        self.u32(kind).u32(misc.into());
        body(self);
        let size = u16::try_from(self.len() - start).expect("every field of a record is bounded");
        self[start + 6..start + 8].copy_from_slice(&size.to_le_bytes());
    }
}

/// Takes little-endian fields off the front of untrusted bytes.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: u64) -> anyhow::Result<&'a [u8]> {
        let count = usize::try_from(count).unwrap_or(usize::MAX);
        self.0.split_off(..count).context("a record ends before its fields do")
    }

    pub fn u32(&mut self) -> anyhow::Result<u32> {
        Ok(u32::from_le_bytes(self.bytes(4)?.try_into()?))
    }

    pub fn u64(&mut self) -> anyhow::Result<u64> {
        Ok(u64::from_le_bytes(self.bytes(8)?.try_into()?))
    }

    /// The bytes up to the first NUL.
    pub fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// A string as feature sections hold it: a length, then that many bytes.
    pub fn sized_text(&mut self) -> anyhow::Result<&'a [u8]> {
        let size = self.u32()?;
        Ok(Fields(self.bytes(size.into())?).text())
    }
}
