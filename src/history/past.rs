//! A stretch of history, in full or with the detail that can be afforded.

use super::files::{self, Segment, Stage, from_millis, millis};
use super::plan::{Part, plan};
use super::summary::{self, Content, SLOTS, Summarizer, Summary};
use super::window::Window;
use crate::analysis::{Filter, Profile, ProfileBuilder, Rules};
use crate::model::period::REACH;
use crate::model::{Header, Update};
use crate::render::units::date_and_time;
use anyhow::{Result, anyhow};
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

/// In a window so many times as long as a segment, an edge may cut through that segment's summary.
const ROUGH_EDGES_FROM: u32 = 15;
/// History trails the present by a period, which is no gap.
const USUAL_LAG: Duration = Duration::from_secs(15);
/// A chart reads segments up to this size in all.
const CHART_BYTES: u64 = 512 << 10;

/// No period lies within the window.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoHistory(String);

/// How large a window may be before it is summarized.
#[derive(Clone, Copy)]
pub struct Detail<'a> {
    /// The size of its segments, compressed.
    pub bytes: u64,
    /// The size of its profile.
    pub entries: usize,
    /// The size of the summary that it gets instead.
    pub rows: usize,
    /// Whether that must reach to its edges, which take longest to read.
    pub has_edges: bool,
    /// What is to be shown of it.
    pub focus: Option<&'a Filter>,
}

impl<'a> Detail<'a> {
    pub const FULL: Self =
        Self { bytes: u64::MAX, entries: usize::MAX, rows: 0, has_edges: true, focus: None };
    pub const REPORT: Self = Self { bytes: 12 << 20, entries: 120_000, rows: 24_000, ..Self::FULL };
    pub const ANSWER: Self = Self { bytes: 6 << 20, entries: 50_000, rows: 16_000, ..Self::FULL };
    pub const PAGE: Self = Self { bytes: 2 << 20, entries: 30_000, rows: 8000, ..Self::FULL };
    pub const BASELINE: Self =
        Self { bytes: 1 << 20, entries: 20_000, rows: 8000, has_edges: false, focus: None };

    /// The same unless `is_full`, for the time that passes a filter.
    pub fn of(self, filter: &'a Filter, is_full: bool) -> Self {
        if is_full { Self::FULL } else { Self { focus: Some(filter), ..self } }
    }

    pub fn is_full(self) -> bool {
        self.bytes == u64::MAX
    }
}

/// A stretch of time in a state directory.
#[derive(Clone)]
pub struct Past {
    pub directory: PathBuf,
    pub range: Range<SystemTime>,
}

impl Past {
    /// All of its updates.
    pub fn open(&self) -> Result<Window> {
        self.window(self.parts(Content::Profile, |_| false)?)
    }

    /// Its stalls at least, placed to within `step`.
    pub fn open_for_chart(&self, step: Duration) -> Result<Window> {
        let is_large = self.cost()? > CHART_BYTES;
        // No chart is finer than those of single segments.
        let is_fine = |it: &Summary| it.length() / SLOTS <= step || it.segments == 1;
        self.window(self.parts(Content::Chart, |it| is_large && is_fine(it))?)
    }

    /// The profile of the updates that `take` lets through.
    pub fn profile<I: Iterator<Item = Update>>(
        &self,
        rules: Rules,
        detail: Detail,
        take: impl Fn(Window) -> I,
    ) -> Result<Profile> {
        let mut profile = self.affordable_profile(rules, detail, take)?;
        let lag = SystemTime::now().checked_sub(USUAL_LAG).unwrap_or(SystemTime::UNIX_EPOCH);
        let recording = &mut profile.recording;
        let due = self.range.end.min(lag.max(recording.end)).duration_since(self.range.start);
        recording.unrecorded = due.unwrap_or_default().saturating_sub(recording.length);
        Ok(profile)
    }

    fn affordable_profile<I: Iterator<Item = Update>>(
        &self,
        rules: Rules,
        detail: Detail,
        take: impl Fn(Window) -> I,
    ) -> Result<Profile> {
        if self.is_within(detail)? {
            let (window, mut builder) = (self.open()?, ProfileBuilder::new(rules.clone()));
            builder.begin(window.header());
            let fits = |update| {
                builder.add(&update);
                builder.size() <= detail.entries
            };
            if take(window).all(fits) {
                return Ok(builder.finish());
            }
        }
        let (header, updates) = self.summary(rules.clone(), detail, take)?;
        let mut profile = ProfileBuilder::of(rules, &header, &updates);
        profile.recording.summarized = true;
        Ok(profile)
    }

    /// Whether its segments are small enough to be read in full.
    pub fn is_within(&self, detail: Detail) -> Result<bool> {
        Ok(self.cost()? <= detail.bytes)
    }

    /// The summary of the updates that `take` lets through.
    pub fn summary<I: Iterator<Item = Update>>(
        &self,
        rules: Rules,
        detail: Detail,
        take: impl Fn(Window) -> I,
    ) -> Result<(Header, Vec<Update>)> {
        let Range { start, end } = self.range;
        let length = end.duration_since(start).unwrap_or_default();
        let is_inside = |it: &Summary| start + REACH <= it.span().start && it.span().end <= end;
        let is_brief = |it: &Summary| it.segments == 1 && it.length() <= length / ROUGH_EDGES_FROM;
        let mut parts = self.parts(Content::Profile, |it| is_inside(it) || is_brief(it))?;
        let is_whole = |part: &Part| matches!(part, Part::Summary(it, _) if is_inside(it));
        let whole = parts.iter().position(is_whole).zip(parts.iter().rposition(is_whole));
        if let Some((first, last)) = whole.filter(|_| !detail.has_edges) {
            parts = parts.drain(first..=last).collect();
        }
        let window = self.window(parts)?;
        let (header, mut summarizer) =
            (window.header().clone(), Summarizer::new(rules, detail.rows).focused_on(detail.focus));
        take(window).for_each(|update| summarizer.add(update));
        Ok((header, summarizer.finish()))
    }

    fn cost(&self) -> Result<u64> {
        let inside = self.segments()?.into_iter().filter(|segment| self.meets(segment));
        Ok(inside.map(|segment| Part::Segment(segment).cost()).sum())
    }

    fn meets(&self, segment: &Segment) -> bool {
        let ended = matches!(segment.stage, Stage::Closed(end) if end < millis(self.range.start));
        segment.start <= millis(self.range.end + REACH) && !ended
    }

    fn segments(&self) -> Result<Vec<Segment>> {
        files::readable(&self.directory).map_err(|error| {
            let remedy = match error.kind() {
                std::io::ErrorKind::PermissionDenied => "run as root",
                _ => "`offcpud serve` creates it, and --state-dir names another",
            };
            anyhow!("cannot read the history in {}: {error}; {remedy}", self.directory.display())
        })
    }

    fn parts(&self, content: Content, will_do: impl Fn(&Summary) -> bool) -> Result<Vec<Part>> {
        let mut parts = plan(&self.segments()?, &summary::list(&self.directory), content, will_do);
        parts.retain(|part| part.segments().iter().any(|segment| self.meets(segment)));
        Ok(parts)
    }

    fn window(&self, parts: Vec<Part>) -> Result<Window> {
        Window::open(&self.directory, parts, self.range.clone()).ok_or_else(|| {
            let segments = self.segments().unwrap_or_default();
            let oldest = segments.first().map(|segment| date_and_time(from_millis(segment.start)));
            let oldest =
                oldest.map_or("is the daemon running?".into(), |t| format!("it begins {t}"));
            let (since, until) = (date_and_time(self.range.start), date_and_time(self.range.end));
            let shown = self.directory.display();
            NoHistory(format!("{shown} has no history from {since} to {until}; {oldest}")).into()
        })
    }
}
