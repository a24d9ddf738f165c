//! The waits whose place in time is known, laid out thread by thread.

use crate::analysis::{By, Entry, Moment, Profile, Row, rows_of};
use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

/// One thread's waits.
pub struct Lane<'a> {
    /// All of the thread's time.
    pub row: Row<'a>,
    /// In time order. None overlaps another.
    pub spans: Vec<Span<'a>>,
}

/// One wait, or as much of it as lies in the recording.
pub struct Span<'a> {
    pub entry: &'a Entry,
    pub moment: Moment,
    pub start: SystemTime,
}

impl Span<'_> {
    /// When the thread was woken. Its start, if it never blocked.
    pub fn woken(&self) -> SystemTime {
        let woken = self.moment.end.checked_sub(self.moment.runqueue);
        woken.unwrap_or(self.start).max(self.start)
    }
}

/// A lane for each thread, the most stalled first.
pub fn lanes<'a>(profile: &Profile, entries: impl Iterator<Item = &'a Entry>) -> Vec<Lane<'a>> {
    let mut rows = rows_of(entries, By::Thread, false, false);
    rows.sort_by_key(|row| Reverse((row.totals.stall, row.totals.unclear)));
    let origin = profile.recording.start;
    rows.into_iter().map(|row| Lane { spans: spans(&row.entries, origin), row }).collect()
}

/// A piece of a wait lies inside the whole wait, which replaces it.
fn spans<'a>(entries: &[&'a Entry], origin: SystemTime) -> Vec<Span<'a>> {
    let mut all = Vec::new();
    for &entry in entries {
        let span = |&moment: &Moment| Span { entry, moment, start: moment.start().max(origin) };
        all.extend(entry.timeline.iter().map(span));
    }
    all.sort_by_key(|span| (span.start, Reverse(span.moment.end)));
    let mut free_from = origin;
    all.retain_mut(|span| {
        span.start = span.start.max(free_from);
        free_from = free_from.max(span.moment.end);
        span.start < span.moment.end
    });
    all
}

/// Nanoseconds from `origin` to `time`, or zero if that is earlier.
pub fn nanos_since(origin: SystemTime, time: SystemTime) -> u64 {
    nanos(time.duration_since(origin).unwrap_or_default())
}

/// A duration in nanoseconds, or the most that fit.
pub fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}
