//! Writes periods to the open segment, closes segments, and deletes old ones.

use super::compact::{compact, copy};
use super::disk::Disk;
use super::files::{self, Segment, Stage, from_millis, millis};
use crate::analysis::Rules;
use crate::model::Header;
use crate::model::period::Period;
use crate::perfdata::{Layout, Reader, Writer};
use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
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

/// What compaction leaves as it is.
#[derive(Default)]
pub struct Spared {
    pub stretches: Vec<Range<SystemTime>>,
    /// How long after its start a stretch may become known.
    pub notice: Duration,
}

/// The state directory, locked against a second daemon.
pub struct Store {
    directory: PathBuf,
    _lock: File,
    /// All files but the open segment, oldest first.
    segments: Vec<Segment>,
    open: Option<Open>,
    pub spared: Spared,
    /// Whether the last full segment is still to be closed.
    holds_one: bool,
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
        let (directory, (open, spared, holds_one, warned_of_disk)) =
            (directory.to_owned(), Default::default());
        Ok(Self { directory, _lock: lock, segments, open, spared, holds_one, warned_of_disk })
    }

    /// When history begins.
    pub fn oldest(&self) -> Option<SystemTime> {
        let open = self.open.iter().map(|open| &open.segment);
        self.segments.iter().chain(open).next().map(|segment| from_millis(segment.start))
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
        // A full segment waits to learn whether it is to be spared, unless room is short.
        let may_wait = !stopping && most_size == SEGMENT_SIZE;
        let wait = if may_wait { self.spared.notice.min(most_length / 2) } else { Duration::ZERO };
        let full = self.open.take_if(due);
        let has_waited = self.open.as_ref().is_none_or(|open| open.length >= wait);
        if has_waited && std::mem::take(&mut self.holds_one) {
            self.close_all(rules);
        }
        if let Some(Open { segment, .. }) = full {
            // A fresh list leaves out what others have deleted.
            match files::list(&self.directory) {
                Ok(segments) => self.segments = segments,
                Err(_) => self.segments.push(segment),
            }
            self.holds_one = !wait.is_zero();
            if !self.holds_one {
                self.close_all(rules);
            }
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
        let Some(end) = self.rewrite(segment, rules, &mut plain)? else { return Ok(None) };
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

    /// Compacts a segment unless it is spared. Returns when it ends, if it holds any period.
    fn rewrite(
        &self,
        segment: Segment,
        rules: &Rules,
        out: &mut Vec<u8>,
    ) -> Result<Option<SystemTime>> {
        let read = || Reader::open_part(&segment.path(&self.directory));
        let later = self.spared.stretches.iter().filter(|it| it.end > from_millis(segment.start));
        if let Some(first) = later.map(|stretch| stretch.start).min() {
            let end = copy(read()?, out)?;
            if end > Some(first) {
                return Ok(end);
            }
            out.clear();
        }
        compact(read()?, rules, out)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::tests::{header, incident_with_dormant_waits};
    use crate::model::period::periods;
    use crate::model::period::tests::wall;

    #[test]
    fn segments_in_a_stretch_that_becomes_known_late_keep_every_period_as_it_was() {
        let directory = tempfile::tempdir().unwrap();
        let (mut store, rules) = (Store::open(directory.path()).unwrap(), Rules::default());
        let limits = Limits { segment_length: Duration::from_secs(15), ..Limits::default() };
        store.spared.notice = Duration::from_secs(6);
        let written = incident_with_dormant_waits();
        for period in &written {
            let now = period.drain.end_wall;
            store.append(&header(), period).unwrap();
            store.spared.stretches.extend((now == wall(33_000)).then(|| wall(29_000)..now));
            store.maintain(&limits, &rules, now, now == wall(60_000));
        }
        let counts = |period: Period| period.unfolded().waits().count();
        let is_whole = |(segment, written): (&Segment, &[Period])| {
            assert!(matches!(segment.stage, Stage::Closed(_)));
            let reader = Reader::open_part(&segment.path(directory.path())).unwrap();
            periods(reader.map(Result::unwrap)).map(counts).eq(written.iter().cloned().map(counts))
        };
        let whole: Vec<_> = store.segments.iter().zip(written.chunks(5)).map(is_whole).collect();
        assert_eq!(whole, [false, true, true, false]);
    }
}
