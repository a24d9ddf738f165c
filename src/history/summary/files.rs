//! The files of summaries. They only repeat what segments hold, so any of them may be deleted.

use crate::history::files::{Segment, Stage, from_millis};
use crate::model::{Header, Update};
use crate::perfdata::{Layout, Reader, Writer};
use anyhow::Result;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Under the state directory.
const FOLDER: &str = "summaries";
/// The number is the version of how they are made.
const PREFIX: &str = "offcpud-s1-";
const UNFINISHED: &str = "offcpud-s1.tmp";

/// What a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Profile,
    Chart,
}

/// A file that stands for closed segments which follow one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Summary {
    pub content: Content,
    /// The start of the first and the end of the last, in milliseconds since 1970.
    pub start: u64,
    pub end: u64,
    pub segments: usize,
    pub size: u64,
}

impl Summary {
    /// The one that these segments would have. `None` unless they are all closed.
    pub fn of(content: Content, segments: &[Segment]) -> Option<Self> {
        let end_of =
            |it: &Segment| if let Stage::Closed(end) = it.stage { Some(end) } else { None };
        let end = segments.iter().try_fold(0, |latest, it| Some(end_of(it)?.max(latest)))?;
        Some(Self {
            content,
            start: segments.first()?.start,
            end,
            segments: segments.len(),
            size: 0,
        })
    }

    /// Whether it stands for the first of these segments and those after it.
    pub fn begins(&self, segments: &[Segment]) -> bool {
        let own = segments.get(..self.segments).and_then(|own| Self::of(self.content, own));
        own == Some(Self { size: 0, ..*self })
    }

    pub fn span(&self) -> Range<SystemTime> {
        from_millis(self.start)..from_millis(self.end)
    }

    pub fn length(&self) -> Duration {
        Duration::from_millis(self.end.saturating_sub(self.start))
    }

    pub fn path(&self, state: &Path) -> PathBuf {
        state.join(FOLDER).join(self.name())
    }

    fn name(&self) -> String {
        let content = if self.content == Content::Chart { "chart" } else { "data" };
        format!("{PREFIX}{:013}-{:013}-{}.{content}.zst", self.start, self.end, self.segments)
    }

    fn parse(name: &str, size: u64) -> Option<Self> {
        let (numbers, extension) = name.strip_prefix(PREFIX)?.split_once('.')?;
        let content =
            if extension.starts_with("chart") { Content::Chart } else { Content::Profile };
        let [start, end, segments] = numbers.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (start, end, segments) =
            (start.parse().ok()?, end.parse().ok()?, segments.parse().ok()?);
        Some(Self { content, start, end, segments, size }).filter(|found| found.name() == name)
    }

    /// All of it, or an error. A damaged one is deleted, to be made again.
    pub fn read(&self, state: &Path) -> Result<(Header, Vec<Update>)> {
        let path = self.path(state);
        // A reader stops short of the checksum.
        let checked = zstd::stream::copy_decode(&fs::read(&path)?[..], io::sink());
        checked.inspect_err(|_| drop(fs::remove_file(&path)))?;
        let reader = Reader::open_part(&path)?;
        Ok((reader.header().clone(), reader.collect::<Result<_>>()?))
    }

    /// Returns itself with its size.
    pub fn write(self, state: &Path, header: &Header, updates: Vec<Update>) -> Result<Self> {
        let mut plain = Vec::new();
        let mut writer = Writer::with_layout(&mut plain, header, Layout::WithoutSamples)?;
        updates.into_iter().try_for_each(|update| writer.write(update))?;
        writer.finish()?;
        let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        let compressed = compressor.compress(&plain)?;

        let (folder, mut options) = (state.join(FOLDER), File::options());
        // Not recursively: a state directory that was removed is the store's to make again.
        if !folder.is_dir() {
            DirBuilder::new().mode(0o700).create(&folder)?;
        }
        let unfinished = folder.join(UNFINISHED);
        let _ = fs::remove_file(&unfinished);
        let mut file = options.write(true).create_new(true).mode(0o600).open(&unfinished)?;
        let written = file.write_all(&compressed).and_then(|()| file.sync_data());
        written
            .and_then(|()| fs::rename(&unfinished, self.path(state)))
            .inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        Ok(Self { size: compressed.len() as u64, ..self })
    }
}

/// Those of a state directory, in order. What cannot be listed is as good as absent.
pub fn list(state: &Path) -> Vec<Summary> {
    let parse = |entry: fs::DirEntry| {
        let size = entry.metadata().ok().filter(|file| file.is_file())?.len();
        Summary::parse(entry.file_name().to_str()?, size)
    };
    let entries = fs::read_dir(state.join(FOLDER)).into_iter().flatten().flatten();
    let mut summaries: Vec<_> = entries.filter_map(parse).collect();
    summaries.sort_unstable();
    summaries
}
