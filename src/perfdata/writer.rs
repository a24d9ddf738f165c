//! Turns updates into rounds of records.

use super::abi::{Put, record};
use super::container::{Container, Storage};
use super::journal::{self, Encoder};
use super::view::View;
use crate::model::period::Period;
use crate::model::{Dormant, Frame, Header, Update};
use std::fs::File;
use std::io;
use std::sync::Arc;

/// A period with more updates than this is written in several rounds.
const ROUND_LIMIT: usize = 1 << 15;
/// The buffer's size between rounds.
const BUFFER_KEPT: usize = 1 << 20;

/// What a file holds for perf. offcpud reads the same from each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Samples with the raw payload that `perf record --off-cpu` writes since 6.16.
    Full,
    /// Samples without it: `perf script` up to 6.12 prints it as a hex dump.
    WithoutRaw,
    /// The same, and running time as a second event.
    WithCpuClock,
    /// The same as `WithoutRaw`, but its samples are of goroutines.
    OfTasks,
    /// No samples, which take twenty times the room of the journal.
    WithoutSamples,
}

/// Writes a recording. The file is whole after `new` and after every drain, and stays so when a
/// write fails. All later writes then fail too.
pub struct Writer<S = File> {
    container: Container<S>,
    encoder: Encoder,
    view: View,
    layout: Layout,
    pending: Vec<Update>,
    dormant: Dormant,
    records: Vec<u8>,
    late_frames: Vec<u8>,
    failure: Option<io::ErrorKind>,
}

impl<S: Storage> Writer<S> {
    /// Begins a recording in an empty file.
    pub fn new(file: S, header: &Header) -> io::Result<Self> {
        Self::with_layout(file, header, Layout::Full)
    }

    /// Begins a recording in an empty file.
    pub fn with_layout(file: S, header: &Header, layout: Layout) -> io::Result<Self> {
        let mut records = Vec::new();
        journal::put_carriers(&mut records, &journal::begin(header)?);
        Ok(Self {
            container: Container::create(file, header, layout, records)?,
            encoder: Encoder::default(),
            view: View::new(header.start, layout),
            layout,
            pending: Vec::new(),
            dormant: Dormant::default(),
            records: Vec::new(),
            late_frames: Vec::new(),
            failure: None,
        })
    }

    /// Takes an update. It reaches the file with the next drain at the latest.
    pub fn write(&mut self, update: Update) -> io::Result<()> {
        self.check()?;
        let drained = matches!(update, Update::Drain(_));
        // Other readers need the pieces.
        if self.layout != Layout::WithoutSamples {
            match &update {
                Update::Dormant(dormant) => {
                    self.dormant = dormant.clone();
                    return Ok(());
                }
                Update::Drain(drain) => self
                    .pending
                    .extend(std::mem::take(&mut self.dormant).pieces(drain).map(Update::Wait)),
                _ => {}
            }
        }
        self.pending.push(update);
        if drained || self.pending.len() >= ROUND_LIMIT {
            self.write_round(drained).inspect_err(|error| self.failure = Some(error.kind()))?;
        }
        Ok(())
    }

    /// Writes a period whose updates are in use elsewhere, to a file without samples.
    pub fn write_period(&mut self, period: &Period) -> io::Result<()> {
        self.check()?;
        let stretch = self.encoder.encode(&period.updates);
        journal::put_carriers(
            &mut self.records,
            &stretch.inspect_err(|error| self.failure = Some(error.kind()))?,
        );
        self.write(Update::Dormant(period.dormant.clone()))?;
        self.write(Update::Drain(period.drain.clone()))
    }

    /// Gives names to frames that were written before they had them. Readers see these only once
    /// the file is finished.
    pub fn name_late(&mut self, frames: &[Arc<Frame>]) -> io::Result<()> {
        self.late_frames.clear();
        journal::put_carriers(&mut self.late_frames, &journal::frames(frames)?);
        Ok(())
    }

    /// Returns the file's size.
    pub fn finish(mut self) -> io::Result<u64> {
        self.check()?;
        self.write_round(true)?;
        self.container.finish(self.view.build_ids(), &self.late_frames)
    }

    /// The file's size as of the last drain.
    pub fn size(&self) -> u64 {
        self.container.size()
    }

    /// How many names, frames, stacks and so on a reader would hold.
    pub fn definitions(&self) -> usize {
        self.encoder.definitions()
    }

    fn check(&self) -> io::Result<()> {
        self.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn write_round(&mut self, drained: bool) -> io::Result<()> {
        let is_dormant =
            |update: &Update| matches!(update, Update::Dormant(it) if !it.0.is_empty());
        let version = match self.pending.iter().any(is_dormant) {
            true => journal::VERSION_WITH_DORMANT,
            false => journal::VERSION,
        };
        journal::put_carriers_of(version, &mut self.records, &self.encoder.encode(&self.pending)?);
        if self.layout != Layout::WithoutSamples {
            self.view.put_round(&mut self.records, &self.pending, drained);
        }
        self.pending.clear();
        self.records.record(record::FINISHED_ROUND, 0, |_| {});
        self.container.append(&mut self.records)?;
        self.records.shrink_to(BUFFER_KEPT);
        Ok(())
    }
}
