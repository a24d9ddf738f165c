//! Reads what `perf record --off-cpu` writes.
//!
//! Such a file has threads, user stacks and times. It has no states, wakers or symbols, and it
//! does not say how many waits a dumped sample sums.

mod description;
mod event;
mod names;
mod tasks;

use super::records::{FileHeader, Records};
use crate::model::{Drain, Header, Health, Histogram, Timestamp, Update};
use anyhow::{Result, ensure};
use description::Description;
use event::Event;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::time::Duration;
use tasks::Tasks;

/// perf stamps its dumped samples from here up, so that they sort last.
const DUMPED_FROM: u64 = 0xffff_ffff_0000_0000;

/// The file is sound, but of another kind of recording.
#[derive(Debug, thiserror::Error)]
#[error(
    "it has no off-CPU samples (its events: {0}); record with `offcpud record` or \
     `perf record --off-cpu`"
)]
pub struct NoSamples(String);

/// The waits of one of perf's files, as a single period.
pub struct Foreign {
    description: Description,
    records: Records<File>,
    tasks: Tasks,
    /// Events that a later round may still precede.
    queue: Vec<(u64, Event)>,
    /// The latest time in the rounds before this one.
    settled: u64,
    ready: VecDeque<(u64, Event)>,
    ended: bool,
    drain: Option<Drain>,
}

impl Foreign {
    pub fn open(file: File, layout: &FileHeader) -> Result<(Header, Self)> {
        let description = Description::read(&file, layout)?;
        let records = || -> Result<_> {
            let mut file = file.try_clone()?;
            file.seek(SeekFrom::Start(layout.data.offset))?;
            Ok(Records::new(file, layout.data.size))
        };
        let Outline { start, end, lost_records } = outline(&description, records()?)?;
        let header = description.header(start, end);
        let drain = Drain {
            start,
            end,
            end_wall: header.start_wall + end.since(start),
            last: true,
            health: Health { lost_records, ..Health::default() },
            lengths: Histogram::default(),
            runqueue: Histogram::default(),
        };
        let foreign = Self {
            records: records()?,
            description,
            tasks: Tasks::new(end),
            queue: Vec::new(),
            settled: 0,
            ready: VecDeque::new(),
            ended: false,
            drain: Some(drain),
        };
        Ok((header, foreign))
    }

    pub fn cut_short(&self) -> bool {
        self.records.cut_short()
    }

    pub fn update(&mut self) -> Result<Option<Update>> {
        loop {
            while let Some((time, event)) = self.ready.pop_front() {
                if let Some(update) = self.tasks.apply(time, event) {
                    return Ok(Some(update));
                }
            }
            if self.ended {
                return Ok(self.drain.take().map(Update::Drain));
            }
            self.read_round()?;
        }
    }

    /// Each round holds one pass over all CPUs' buffers, so the one before it is now complete.
    fn read_round(&mut self) -> Result<()> {
        let limit = loop {
            let Some(record) = self.records.next_record()? else {
                self.ended = true;
                break u64::MAX;
            };
            match event::parse(&self.description, &record)? {
                Some((_, Event::RoundEnd)) => break self.settled,
                Some(timed) => self.queue.push(timed),
                None => {}
            }
        };
        self.queue.sort_by_key(|(time, _)| *time);
        self.settled = self.queue.last().map_or(self.settled, |(time, _)| *time);
        let count = self.queue.partition_point(|(time, _)| *time <= limit);
        self.ready.extend(self.queue.drain(..count));
        Ok(())
    }
}

struct Outline {
    start: Timestamp,
    end: Timestamp,
    lost_records: u64,
}

/// A first pass, since the file states neither its span nor whether it has what we need.
fn outline(description: &Description, mut records: Records<File>) -> Result<Outline> {
    let (mut start, mut end, mut lost_records) = (u64::MAX, 0, 0u64);
    let mut longest = None;
    while let Some(record) = records.next_record()? {
        let Some((time, event)) = event::parse(description, &record)? else { continue };
        if (1..DUMPED_FROM).contains(&time) {
            (start, end) = (start.min(time), end.max(time));
        }
        match event {
            Event::Sample(sample) => longest = longest.max(Some(sample.period)),
            Event::Lost(count) => lost_records = lost_records.saturating_add(count),
            _ => {}
        }
    }
    ensure!(longest.is_some() || !records.cut_short(), "it ends before any off-CPU sample");
    let longest =
        Duration::from_nanos(longest.ok_or_else(|| NoSamples(description.event_names()))?);
    // A quiet recording has few records, and lasted at least as long as its longest sample.
    let start = Timestamp(start.min(end));
    let length = Timestamp(end).since(start).max(longest);
    let end = Timestamp(start.0.saturating_add(super::journal::nanos(length)));
    Ok(Outline { start, end, lost_records })
}
