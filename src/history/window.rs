//! Reads a stretch of history as one recording.

use super::files::{self, Segment};
use super::plan::Part;
use crate::history::clip::Origin;
use crate::history::whereabouts::Whereabouts;
use crate::model::period::{Period, REACH, periods};
use crate::model::{Drain, Header, Timestamp, Update};
use crate::perfdata::Reader;
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

/// Two clocks that drift apart by more than this have stepped, or are of different boots.
const STEP_NANOS: i64 = 10_000_000;

/// The updates within a window. Those of other boots, or from after a step of the wall clock, are
/// moved onto the clock of its header. A damaged segment costs only its own time, with a warning.
pub struct Window {
    header: Header,
    periods: Periods,
    ready: VecDeque<Update>,
    /// Held back, because runs that reach into its period come after it.
    drain: Option<Drain>,
}

impl Window {
    /// `None` if no period lies within it.
    pub(super) fn open(
        directory: &Path,
        parts: Vec<Part>,
        window: Range<SystemTime>,
    ) -> Option<Self> {
        let (directory, parts) = (directory.to_owned(), parts.into());
        let mut periods =
            Periods { directory, parts, window, current: None, first: None, is_whole: true };
        let (period, _) = std::iter::from_fn(|| periods.next()).find(|(_, run)| !run)?;
        let start_wall = period.drain.end_wall - period.length();
        let header = Header { start: period.drain.start, start_wall, ..periods.first.clone()? };
        Some(Self { header, periods, ready: period.updates.into(), drain: Some(period.drain) })
    }

    /// All that these parts hold.
    pub(super) fn of_all(directory: &Path, parts: Vec<Part>) -> Result<Self> {
        let ever = SystemTime::UNIX_EPOCH..SystemTime::UNIX_EPOCH + Duration::from_nanos(1 << 62);
        Self::open(directory, parts, ever).context("no period can be read")
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// In place of its updates: the next period, and whether that only adds waits to earlier ones.
    /// Then it spans the time in which those lie.
    pub fn next_period(&mut self) -> Option<(Period, bool)> {
        let Some(drain) = self.drain.take() else { return self.periods.next() };
        let updates = std::mem::take(&mut self.ready).into();
        Some((Period { updates, dormant: Default::default(), drain }, false))
    }

    /// Its updates, up to the first drain at which it `is_late`.
    pub fn until(self, mut is_late: impl FnMut() -> bool) -> impl Iterator<Item = Update> {
        let mut has_stopped = false;
        self.take_while(move |update| {
            let is_end =
                matches!(update, Update::Drain(drain) if !drain.last) && !has_stopped && is_late();
            !std::mem::replace(&mut has_stopped, is_end)
        })
    }

    /// Whether all could be read so far.
    pub(super) fn is_whole(&self) -> bool {
        self.periods.is_whole
    }

    /// Whether summaries stand for some of what is still to come.
    pub fn has_summaries(&self) -> bool {
        let Periods { parts, current, .. } = &self.periods;
        current.as_ref().is_some_and(|reading| reading.segment.is_none())
            || parts.iter().any(|part| matches!(part, Part::Summary(..)))
    }
}

impl Iterator for Window {
    type Item = Update;

    fn next(&mut self) -> Option<Update> {
        while self.ready.is_empty() {
            let Some((period, is_run)) = self.periods.next() else {
                return self.drain.take().map(|drain| Update::Drain(Drain { last: true, ..drain }));
            };
            if !is_run {
                self.ready.extend(self.drain.replace(period.drain).map(Update::Drain));
            }
            self.ready.extend(period.updates);
        }
        self.ready.pop_front()
    }
}

struct Periods {
    directory: PathBuf,
    parts: VecDeque<Part>,
    window: Range<SystemTime>,
    current: Option<Reading>,
    /// The header of the first part that reaches into the window.
    first: Option<Header>,
    is_whole: bool,
}

/// A part that is being read.
struct Reading {
    /// `None` for a summary.
    segment: Option<Segment>,
    header: Header,
    updates: Box<dyn Iterator<Item = Result<Update>>>,
    /// The end of its last period.
    end: Timestamp,
    /// Read once an edge of the window cuts one of its periods.
    whereabouts: Option<Whereabouts>,
}

impl Periods {
    /// The next period, clipped, and whether it only adds waits to earlier ones, as a run does.
    fn next(&mut self) -> Option<(Period, bool)> {
        loop {
            let Some(Reading { segment, header, updates, end, whereabouts }) = &mut self.current
            else {
                let part = self.parts.pop_front()?;
                self.current = self.begin(part);
                continue;
            };
            let is_whole = &mut self.is_whole;
            let updates = updates.map_while(|it| it.inspect_err(|it| skip(it, is_whole)).ok());
            let Some(period) = periods(updates).next().map(Period::unfolded) else {
                self.current = None;
                continue;
            };
            let is_run =
                period.drain.start < std::mem::replace(end, period.drain.end) && segment.is_some();
            let offset = clock_offset(period.drain.end, period.drain.end_wall);
            let [from, to] = [self.window.start, self.window.end]
                .map(|wall| Timestamp(nanos(wall).saturating_sub(offset).max(0) as u64));
            let window = from..to;
            if let Some(segment) =
                segment.filter(|_| whereabouts.is_none() && period.is_cut_by(&window))
            {
                *whereabouts = Some(whereabouts_in(&self.directory, segment, &period));
            }
            let origin = if is_run || segment.is_none() { Origin::Run } else { Origin::Drain };
            let not_needed = Whereabouts::default();
            let threads = whereabouts.as_ref().unwrap_or(&not_needed);
            let is_inside = match segment {
                Some(_) => period.drain.start.since(from).min(to.since(period.drain.end)) > REACH,
                None => from <= period.drain.start && period.drain.end <= to,
            };
            let inside =
                if is_inside { Some(period) } else { period.clip(&window, origin, threads) };
            if let Some(mut period) = inside {
                let first = self.first.get_or_insert_with(|| header.clone());
                let step = offset.saturating_sub(clock_offset(first.start, first.start_wall));
                if step.unsigned_abs() > STEP_NANOS.unsigned_abs() {
                    shift(&mut period, step);
                }
                let adds_no_time = is_run || period.length().is_zero();
                return Some((period, adds_no_time));
            }
        }
    }

    fn begin(&mut self, part: Part) -> Option<Reading> {
        let (segment, header, updates): (_, _, Box<dyn Iterator<Item = _>>) = match part {
            Part::Segment(segment) => {
                let reader = open(&self.directory, segment);
                let reader = reader.inspect_err(|error| skip(error, &mut self.is_whole)).ok()?;
                (Some(segment), reader.header().clone(), Box::new(reader))
            }
            Part::Summary(summary, segments) => match summary.read(&self.directory) {
                Ok((header, updates)) => (None, header, Box::new(updates.into_iter().map(Ok))),
                Err(error) => {
                    let path = summary.path(&self.directory);
                    tracing::warn!("reading segments in place of {}: {error:#}", path.display());
                    segments
                        .into_iter()
                        .rev()
                        .for_each(|it| self.parts.push_front(Part::Segment(it)));
                    return None;
                }
            },
        };
        Some(Reading { segment, header, updates, end: Timestamp(0), whereabouts: None })
    }
}

fn open(directory: &Path, segment: Segment) -> Result<Reader> {
    Reader::open_part(&segment.path(directory)).or_else(|error| {
        // The daemon may have closed it since it was listed.
        let now = files::list(directory)?.into_iter().find(|s| s.start == segment.start);
        Reader::open_part(&now.ok_or(error)?.path(directory))
    })
}

/// This takes a pass of its own, since runs come after the periods that they overlap. If the
/// segment has been deleted meanwhile, the period that is being cut is all that is known.
fn whereabouts_in(directory: &Path, segment: Segment, being_cut: &Period) -> Whereabouts {
    match open(directory, segment) {
        Ok(reader) => Whereabouts::of(periods(reader.map_while(Result::ok)).map(Period::unfolded)),
        Err(_) => Whereabouts::of([being_cut]),
    }
}

fn skip(error: &anyhow::Error, is_whole: &mut bool) {
    *is_whole = false;
    tracing::warn!("part of the window is missing: {error:#}");
}

fn nanos(wall: SystemTime) -> i64 {
    let since = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// How far the wall clock is ahead of the monotonic one.
fn clock_offset(time: Timestamp, wall: SystemTime) -> i64 {
    nanos(wall).saturating_sub_unsigned(time.0)
}

fn shift(period: &mut Period, nanos: i64) {
    let times = period.updates.iter_mut().filter_map(|update| match update {
        Update::Wait(wait) => Some(&mut wait.time),
        Update::Running(running) => Some(&mut running.time),
        Update::Life(life) => Some(&mut life.time),
        Update::Dormant(_) | Update::Survey(_) | Update::Census(_) | Update::Drain(_) => None,
    });
    for time in times.chain([&mut period.drain.start, &mut period.drain.end]) {
        time.0 = time.0.saturating_add_signed(nanos);
    }
}
