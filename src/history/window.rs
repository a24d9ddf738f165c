//! Reads a stretch of history as one recording.

use super::files::{self, Segment, Stage, from_millis, millis};
use crate::analysis::{Profile, ProfileBuilder, Rules};
use crate::history::clip::Origin;
use crate::history::whereabouts::Whereabouts;
use crate::model::period::{Period, REACH, periods};
use crate::model::{Drain, Header, Timestamp, Update};
use crate::perfdata::Reader;
use crate::render::units::date_and_time;
use anyhow::{Result, anyhow};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Two clocks that drift apart by more than this have stepped, or are of different boots.
const STEP_NANOS: i64 = 10_000_000;

/// No period lies within the window.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoHistory(String);

/// A stretch of time in a state directory.
pub struct Past {
    pub directory: PathBuf,
    pub range: Range<SystemTime>,
}

impl Past {
    pub fn open(&self) -> Result<Window> {
        Window::open(&self.directory, self.range.clone())
    }

    /// The profile of the updates that `take` lets through.
    pub fn profile<I: Iterator<Item = Update>>(
        &self,
        rules: Rules,
        take: impl FnOnce(Window) -> I,
    ) -> Result<Profile> {
        let window = self.open()?;
        let mut builder = ProfileBuilder::new(rules);
        builder.begin(window.header());
        take(window).for_each(|update| builder.add(&update));
        Ok(builder.finish())
    }
}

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
    fn open(directory: &Path, window: Range<SystemTime>) -> Result<Self> {
        let mut segments = files::list(directory).map_err(|error| {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "run as root",
                _ => "`offcpud serve` creates it, and --state-dir names another",
            };
            anyhow!("cannot read the history in {}: {error}; {remedy}", directory.display())
        })?;
        segments.retain(|segment| segment.stage != Stage::Closing);
        segments.dedup_by_key(|segment| segment.start);
        let oldest = segments.first().map(|segment| date_and_time(from_millis(segment.start)));
        segments.retain(|segment| {
            let ended = matches!(segment.stage, Stage::Closed(end) if end < millis(window.start));
            segment.start <= millis(window.end + REACH) && !ended
        });
        let (since, until) = (date_and_time(window.start), date_and_time(window.end));
        let mut periods = Periods {
            directory: directory.to_owned(),
            segments: segments.into(),
            window,
            current: None,
            first: None,
        };
        let first = std::iter::from_fn(|| periods.next()).find(|(_, run)| !run);
        let (Some((period, _)), Some(header)) = (first, periods.first.clone()) else {
            let oldest =
                oldest.map_or("is the daemon running?".into(), |t| format!("it begins {t}"));
            let shown = directory.display();
            let message = format!("{shown} has no history from {since} to {until}; {oldest}");
            return Err(NoHistory(message).into());
        };
        let start_wall = period.drain.end_wall - period.length();
        let header = Header { start: period.drain.start, start_wall, ..header };
        Ok(Self { header, periods, ready: period.updates.into(), drain: Some(period.drain) })
    }

    pub fn header(&self) -> &Header {
        &self.header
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
    segments: VecDeque<Segment>,
    window: Range<SystemTime>,
    current: Option<Reading>,
    /// The header of the first segment that reaches into the window.
    first: Option<Header>,
}

/// A segment that is being read.
struct Reading {
    segment: Segment,
    reader: Reader,
    /// The end of its last period.
    end: Timestamp,
    /// Read once an edge of the window cuts one of its periods.
    whereabouts: Option<Whereabouts>,
}

impl Periods {
    /// The next period, clipped, and whether it only adds waits to earlier ones, as a run does.
    fn next(&mut self) -> Option<(Period, bool)> {
        loop {
            let Some(Reading { segment, reader, end, whereabouts }) = &mut self.current else {
                let segment = self.segments.pop_front()?;
                let reader = open(&self.directory, segment).inspect_err(skip).ok();
                let (end, whereabouts) = (Timestamp(0), None);
                self.current = reader.map(|reader| Reading { segment, reader, end, whereabouts });
                continue;
            };
            let updates = reader.by_ref().map_while(|update| update.inspect_err(skip).ok());
            let Some(period) = periods(updates).next().map(Period::unfolded) else {
                self.current = None;
                continue;
            };
            let is_run = period.drain.start < std::mem::replace(end, period.drain.end);
            let offset = clock_offset(period.drain.end, period.drain.end_wall);
            let [from, to] = [self.window.start, self.window.end]
                .map(|wall| Timestamp(nanos(wall).saturating_sub(offset).max(0) as u64));
            let window = from..to;
            if whereabouts.is_none() && period.is_cut_by(&window) {
                *whereabouts = Some(whereabouts_in(&self.directory, *segment, &period));
            }
            let origin = if is_run { Origin::Run } else { Origin::Drain };
            let not_needed = Whereabouts::default();
            let threads = whereabouts.as_ref().unwrap_or(&not_needed);
            if let Some(mut period) = period.clip(&window, origin, threads) {
                let first = self.first.get_or_insert_with(|| reader.header().clone());
                let step = offset.saturating_sub(clock_offset(first.start, first.start_wall));
                if step.unsigned_abs() > STEP_NANOS.unsigned_abs() {
                    shift(&mut period, step);
                }
                let adds_no_time = is_run || period.length().is_zero();
                return Some((period, adds_no_time));
            }
        }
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

fn skip(error: &anyhow::Error) {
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
