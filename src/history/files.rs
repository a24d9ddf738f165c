//! The names of segments. A file of any other name is never read or deleted.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// The number is the version of the directory's layout and of the runs in closed segments.
const PREFIX: &str = "offcpud-v1-";

/// How far a segment has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Compacted and compressed. It ends at this millisecond since 1970.
    Closed(u64),
    Open,
    /// The closed copy while it is being written.
    Closing,
}

/// One file of history.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Segment {
    /// Milliseconds since 1970.
    pub start: u64,
    pub stage: Stage,
    pub size: u64,
}

impl Segment {
    pub fn path(&self, directory: &Path) -> PathBuf {
        directory.join(self.name())
    }

    fn name(&self) -> String {
        match self.stage {
            Stage::Closed(end) => format!("{PREFIX}{:013}-{end:013}.data.zst", self.start),
            Stage::Open => format!("{PREFIX}{:013}.data", self.start),
            Stage::Closing => format!("{PREFIX}{:013}.tmp", self.start),
        }
    }

    fn parse(name: &str, size: u64) -> Option<Self> {
        let (times, extension) = name.strip_prefix(PREFIX)?.split_once('.')?;
        let (start, stage) = match (times.split_once('-'), extension) {
            (Some((start, end)), _) => (start, Stage::Closed(end.parse().ok()?)),
            (None, "data") => (times, Stage::Open),
            (None, _) => (times, Stage::Closing),
        };
        Some(Self { start: start.parse().ok()?, stage, size }).filter(|found| found.name() == name)
    }
}

/// The segments in a directory, oldest first, and a closed one ahead of its original.
pub fn list(directory: &Path) -> io::Result<Vec<Segment>> {
    let mut segments = Vec::new();
    for entry in std::fs::read_dir(directory)? {
        let entry = entry?;
        let size = entry.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        let name = entry.file_name();
        segments
            .extend(name.to_str().zip(size).and_then(|(name, size)| Segment::parse(name, size)));
    }
    segments.sort_unstable();
    Ok(segments)
}

/// Those of them that hold history, each stretch once.
pub fn readable(directory: &Path) -> io::Result<Vec<Segment>> {
    let mut segments = list(directory)?;
    segments.retain(|segment| segment.stage != Stage::Closing);
    segments.dedup_by_key(|segment| segment.start);
    Ok(segments)
}

pub fn millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

pub fn from_millis(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(millis)
}
