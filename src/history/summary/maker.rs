//! Makes the summaries that are due, and deletes those whose segments are gone.
//!
//! A summary stands for one segment, or for all that begin in one block of time. Each size of block
//! is four times the last, so any window takes at most three of each size at either end.

use super::chart::Charter;
use super::files::{self, Content, Summary};
use super::summarizer::Summarizer;
use crate::analysis::Rules;
use crate::history::Window;
use crate::history::files::{Segment, readable};
use crate::history::plan::{Part, plan};
use crate::model::Update;
use anyhow::{Result, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// In minutes.
const BLOCKS: [u64; 5] = [8, 32, 128, 512, 2048];
/// A summary is worth making in place of files of this size, or of so many.
const WORTH_BYTES: u64 = 128 << 10;
const WORTH_PARTS: usize = 16;
/// How many rows a stored summary has at most.
const ROWS: usize = 8000;

pub struct Maker {
    state: PathBuf,
    /// Each is tried once.
    failed: BTreeSet<Summary>,
}

impl Maker {
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), failed: BTreeSet::new() }
    }

    /// Does all that is due, the newest first. `progress` learns the size of all summaries, at the
    /// start and after each new one.
    pub fn catch_up(&mut self, rules: &Rules, mut progress: impl FnMut(u64)) {
        let Ok(segments) = readable(&self.state) else { return };
        let is_current = |summary: &Summary| {
            summary.begins(&segments[segments.partition_point(|it| it.start < summary.start)..])
        };
        self.failed.retain(is_current);
        let mut summaries = files::list(&self.state);
        summaries
            .retain(|it| is_current(it) || std::fs::remove_file(it.path(&self.state)).is_err());
        let size = |summaries: &[Summary]| summaries.iter().map(|it| it.size).sum();
        progress(size(&summaries));
        for block in blocks(&segments) {
            let Some(wanted) = Summary::of(Content::Profile, block) else { continue };
            let [parts, charts] =
                [Content::Profile, Content::Chart].map(|it| plan(block, &summaries, it, |_| true));
            let is_made = [&parts, &charts].iter().all(|it| matches!(it[..], [Part::Summary(..)]));
            let is_worth = parts.iter().chain(&charts).map(Part::cost).sum::<u64>()
                >= 2 * WORTH_BYTES
                || parts.len() >= WORTH_PARTS;
            if is_made || !is_worth || self.failed.contains(&wanted) {
                continue;
            }
            match self.make(wanted, rules, parts, charts) {
                Ok(made) => {
                    let names = made.map(|new| new.path(&self.state));
                    let is_elsewhere = |old: &Summary| old.start != wanted.start;
                    summaries
                        .retain(|old| is_elsewhere(old) || !names.contains(&old.path(&self.state)));
                    summaries.extend(made);
                    summaries.sort_unstable();
                }
                Err(error) => {
                    if self.failed.is_empty() {
                        let path = wanted.path(&self.state);
                        tracing::warn!(
                            "cannot make {}: {error:#}; large windows will be slower",
                            path.display()
                        );
                    }
                    self.failed.insert(wanted);
                }
            }
            progress(size(&summaries));
        }
    }

    fn make(
        &self,
        wanted: Summary,
        rules: &Rules,
        parts: Vec<Part>,
        charts: Vec<Part>,
    ) -> Result<[Summary; 2]> {
        let is_one_input = parts == charts;
        let mut window = Window::of_all(&self.state, parts)?;
        let header = window.header().clone();
        let mut summarizer = Summarizer::new(rules.clone(), ROWS);
        let mut charter = Charter::new(rules.clone(), &header, wanted.length());
        while let Some((period, is_run)) = window.next_period() {
            if is_one_input {
                charter.add(&period, is_run);
            }
            let drain = (!is_run).then_some(Update::Drain(period.drain));
            period.updates.into_iter().chain(drain).for_each(|update| summarizer.add(update));
        }
        ensure!(window.is_whole(), "a segment is damaged");
        let mut chart_header = header.clone();
        if !is_one_input {
            window = Window::of_all(&self.state, charts)?;
            chart_header = window.header().clone();
            charter = Charter::new(rules.clone(), &chart_header, wanted.length());
            while let Some((period, is_run)) = window.next_period() {
                charter.add(&period, is_run);
            }
            ensure!(window.is_whole(), "a segment is damaged");
        }
        let chart = Summary { content: Content::Chart, ..wanted };
        Ok([
            wanted.write(&self.state, &header, summarizer.finish())?,
            chart.write(&self.state, &chart_header, charter.finish())?,
        ])
    }
}

/// What may have a summary, each after those within it.
fn blocks(segments: &[Segment]) -> Vec<&[Segment]> {
    let mut blocks: Vec<_> = segments.chunks(1).rev().collect();
    for minutes in BLOCKS {
        let all: Vec<_> = segments
            .chunk_by(|a, b| a.start / 60_000 / minutes == b.start / 60_000 / minutes)
            .collect();
        // The first loses segments, and the last gains them.
        if let [_, settled @ .., _] = &all[..] {
            blocks.extend(settled.iter().rev());
        }
    }
    blocks
}
