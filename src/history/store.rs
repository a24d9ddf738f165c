//! Writes periods to the open segment, closes segments, and deletes old ones.

use super::compact::compact;
use super::disk::Disk;
use super::files::{self, Segment, Stage, millis};
use crate::analysis::Rules;
use crate::model::Header;
use crate::model::period::Period;
use crate::perfdata::{Layout, Reader, Writer};
use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// A segment is closed early at this size or number of definitions, which bounds the memory for
/// writing and compacting it.
const SEGMENT_SIZE: u64 = 16 << 20;
const SEGMENT_DEFINITIONS: usize = 100_000;
/// A segment takes at most this fraction of the allowed age and size.
const SEGMENTS_AT_LEAST: u32 = 4;
/// And at most this fraction of what the disk can give to history.
const SEGMENTS_ON_DISK: u64 = 8;

/// How much history is kept, and in what segments.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_age: Duration,
    pub max_size: u64,
    pub segment_length: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let (max_age, segment_length) = (Duration::from_secs(7 * 86_400), Duration::from_secs(120));
        Self { max_age, max_size: 1 << 30, segment_length }
    }
}

/// The state directory, locked against a second daemon.
pub struct Store {
    directory: PathBuf,
    _lock: File,
    /// All files but the open segment, oldest first.
    segments: Vec<Segment>,
    open: Option<Open>,
    /// Whether it has said that the disk bounds history.
    warned_of_disk: bool,
}

struct Open {
    segment: Segment,
    writer: Writer,
    length: Duration,
}

impl Store {
    /// Creates the directory if need be.
    pub fn open(directory: &Path) -> Result<Self> {
        let open = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            rustix::fs::access(directory, rustix::fs::Access::WRITE_OK)?;
            Ok((File::open(directory)?, files::list(directory)?))
        };
        let shown = directory.display();
        let (lock, segments) = open().with_context(|| {
            format!("cannot keep history in {shown}; choose a directory with --state-dir")
        })?;
        match flock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => {
                bail!(
                    "another offcpud already uses {shown}; stop it, or choose another --state-dir"
                )
            }
            locked => locked.with_context(|| format!("cannot lock {shown}"))?,
        }
        let directory = directory.to_owned();
        Ok(Self { directory, _lock: lock, segments, open: None, warned_of_disk: false })
    }

    /// The size of all segments.
    pub fn size(&self) -> u64 {
        let open = self.open.iter().map(|open| &open.segment);
        self.segments.iter().chain(open).map(|segment| segment.size).sum()
    }

    /// Adds a period of the recording that `header` describes. After a failure, earlier periods
    /// are safe and the next call tries a new segment.
    pub fn append(&mut self, header: &Header, period: &Period) -> io::Result<()> {
        let mut open = match self.open.take() {
            Some(open) => open,
            None => {
                // Someone has cleaned up.
                if !self.directory.exists() {
                    *self = Self::open(&self.directory).map_err(io::Error::other)?;
                }
                self.begin(header, period)?
            }
        };
        if let Err(error) = open.writer.write_period(period) {
            if open.length.is_zero() {
                self.delete(open.segment);
            } else {
                self.segments.push(open.segment);
            }
            return Err(error);
        }
        open.length += period.length();
        open.segment.size = open.writer.size();
        self.open = Some(open);
        Ok(())
    }

    fn begin(&self, header: &Header, period: &Period) -> io::Result<Open> {
        let start_wall = period.drain.end_wall - period.length();
        let header = Header { start: period.drain.start, start_wall, ..header.clone() };
        let mut segment = Segment { start: millis(start_wall), stage: Stage::Open, size: 0 };
        while self.segments.iter().any(|other| other.start == segment.start) {
            segment.start += 1;
        }
        let writer = Writer::with_layout(self.create(segment)?, &header, Layout::WithoutSamples);
        let writer = writer.inspect_err(|_| self.delete(segment))?;
        Ok(Open { segment, writer, length: Duration::ZERO })
    }

    /// Closes the open segment if it is due or `stopping`, and enforces the limits.
    pub fn maintain(&mut self, limits: &Limits, rules: &Rules, now: SystemTime, stopping: bool) {
        let room = Disk::of(&self.directory).ok().and_then(|disk| disk.room(self.size()));
        let most_size = SEGMENT_SIZE
            .min(limits.max_size / u64::from(SEGMENTS_AT_LEAST))
            .min(room.unwrap_or(u64::MAX) / SEGMENTS_ON_DISK);
        let most_length = limits.segment_length.min(limits.max_age / SEGMENTS_AT_LEAST);
        let due = |open: &mut Open| {
            stopping
                || open.length >= most_length
                || open.segment.size >= most_size
                || open.writer.definitions() >= SEGMENT_DEFINITIONS
        };
        if let Some(Open { segment, .. }) = self.open.take_if(due) {
            // A fresh list leaves out what others have deleted.
            match files::list(&self.directory) {
                Ok(segments) => self.segments = segments,
                Err(_) => self.segments.push(segment),
            }
            self.close_all(rules);
        }
        let oldest = millis(now.checked_sub(limits.max_age).unwrap_or(SystemTime::UNIX_EPOCH));
        // Room is kept for the open segment to grow into.
        let mut size = most_size + self.segments.iter().map(|segment| segment.size).sum::<u64>();
        for segment in std::mem::take(&mut self.segments) {
            let end = if let Stage::Closed(end) = segment.stage { end } else { segment.start };
            if size > limits.max_size || end < oldest {
                size -= segment.size;
                self.delete(segment);
            } else {
                self.segments.push(segment);
            }
        }
        // For the open segment to grow, and for its closed copy.
        self.make_room(2 * most_size);
    }

    /// Deletes the oldest segments until the disk has so many bytes free.
    fn make_room(&mut self, wanted: u64) {
        let Ok(disk) = Disk::of(&self.directory) else { return };
        let surplus = disk.surplus(&self.segments, wanted);
        if surplus > 0 && !std::mem::replace(&mut self.warned_of_disk, true) {
            tracing::warn!(
                "the disk of {} is nearly full, so the oldest history goes early; free some room, \
                 or lower history.max_size",
                self.directory.display()
            );
        }
        for segment in self.segments.drain(..surplus).collect::<Vec<_>>() {
            self.delete(segment);
        }
    }

    /// Closes all that an earlier run or a full disk left open. What fails stays readable.
    pub fn close_all(&mut self, rules: &Rules) {
        let mut segments: Vec<Segment> = Vec::new();
        self.segments.sort_unstable();
        for segment in std::mem::take(&mut self.segments) {
            let superseded = segments.last().is_some_and(|last| last.start == segment.start);
            let kept = match segment.stage {
                Stage::Closed(_) => Some(segment),
                Stage::Open if !superseded => self.close(segment, rules).unwrap_or_else(|error| {
                    let path = segment.path(&self.directory);
                    tracing::warn!("cannot compact {}: {error:#}", path.display());
                    Some(segment)
                }),
                Stage::Open | Stage::Closing => None,
            };
            if kept != Some(segment) {
                self.delete(segment);
            }
            segments.extend(kept);
        }
        self.segments = segments;
    }

    /// The closed copy. `None` if the segment holds no period.
    fn close(&self, segment: Segment, rules: &Rules) -> Result<Option<Segment>> {
        if segment.size == 0 {
            return Ok(None);
        }
        let mut plain = Vec::new();
        let reader = Reader::open_part(&segment.path(&self.directory))?;
        let Some(end) = compact(reader, rules, &mut plain)? else { return Ok(None) };
        let compressed = zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        let closing = Segment { stage: Stage::Closing, ..segment };
        let stage = Stage::Closed(millis(end) + 1);
        let closed = Segment { stage, size: compressed.len() as u64, ..segment };
        self.delete(closing);
        let mut file = self.create(closing)?;
        // Without the sync, a power cut could keep the deletion and lose the copy.
        let written = file.write_all(&compressed).and_then(|()| file.sync_data());
        written
            .and_then(|()| fs::rename(closing.path(&self.directory), closed.path(&self.directory)))
            .inspect_err(|_| self.delete(closing))?;
        Ok(Some(closed))
    }

    fn create(&self, segment: Segment) -> io::Result<File> {
        File::options().write(true).create_new(true).mode(0o600).open(segment.path(&self.directory))
    }

    fn delete(&self, segment: Segment) {
        let path = segment.path(&self.directory);
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!("cannot delete {}: {error}", path.display());
        }
    }
}
