//! The time that a window of history is compared with.

use super::when::{self, When};
use crate::analysis::{Filter, Profile, Rules};
use crate::history::{Detail, NoHistory, Past};
use crate::render::{Format, Options};
use anyhow::{Context, Result, anyhow};
use jiff::ZonedDateTime;
use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, Instant, SystemTime};

/// The time before a window is as long as the window, within these bounds.
const LENGTHS: (Duration, Duration) = (Duration::from_secs(300), Duration::from_secs(3600));
const TIME_LIMIT: Duration = Duration::from_secs(10);

/// A window as one word: `03:10..03:15`. Either end may be left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stretch(Option<When>, Option<When>);

impl FromStr for Stretch {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (since, until) = text.split_once("..").context("give a window such as 03:10..03:15")?;
        let [since, until] =
            [since, until].map(|end| (!end.is_empty()).then(|| end.parse()).transpose());
        Ok(Self(since?, until?))
    }
}

impl Stretch {
    pub fn resolve(self, now: &ZonedDateTime) -> Result<Range<SystemTime>> {
        when::window(self.0, self.1, now)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Baseline {
    #[default]
    Before,
    None,
    /// The same window, so much earlier.
    Earlier(Duration),
    /// A window of the same length.
    From(When),
    Within(Stretch),
}

impl FromStr for Baseline {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text.trim().to_lowercase().as_str() {
            "none" => Ok(Self::None),
            text if text.contains("..") => text.parse().map(Self::Within),
            text => text.parse().map(|when| match when {
                When::Ago(length) => Self::Earlier(length),
                start => Self::From(start),
            }),
        };
        parsed.map_err(|_| {
            anyhow!("give how much earlier (1d), a start (03:10), a window (03:10..03:15) or none")
        })
    }
}

impl Baseline {
    /// None for a report that has no place for changes.
    pub fn if_shown(self, format: Format, options: &Options) -> Self {
        let is_shown = matches!(format, Format::Json | Format::Html)
            || (format == Format::Text && options.by.is_none());
        if is_shown { self } else { Self::None }
    }

    /// The window to compare `past` with, if any.
    pub fn of(self, past: &Past, now: &ZonedDateTime) -> Result<Option<Past>> {
        let Range { start, end } = past.range;
        let length = end.duration_since(start).unwrap_or_default();
        let before = |time: SystemTime, by| {
            time.checked_sub(by).map_or(SystemTime::UNIX_EPOCH, |it| it.max(SystemTime::UNIX_EPOCH))
        };
        let range = match self {
            Self::None => return Ok(None),
            Self::Before => before(start, length.clamp(LENGTHS.0, LENGTHS.1))..start,
            Self::Earlier(by) => before(start, by)..before(end, by),
            Self::From(start) => {
                let start = when::window(Some(start), None, now)?.start;
                start..start + length
            }
            Self::Within(stretch) => stretch.resolve(now)?,
        };
        Ok(Some(Past { directory: past.directory.clone(), range }))
    }

    /// The profile that `read` makes of `past`, with its baseline, which is read meanwhile. History
    /// need not reach back to the time before, but it must hold a time that was asked for.
    pub fn add_to(
        self,
        past: &Past,
        rules: &Rules,
        filter: &Filter,
        read: impl FnOnce() -> Result<Profile>,
    ) -> Result<Profile> {
        let Some(other) = self.of(past, &ZonedDateTime::now())? else { return read() };
        let (profile, baseline) = std::thread::scope(|threads| {
            let baseline = threads.spawn(|| read_briefly(&other, rules.clone(), filter));
            (read(), baseline.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let mut profile = profile?;
        profile.baseline = match baseline {
            Err(error) if self == Self::Before && error.is::<NoHistory>() => None,
            read => Some(read.context("cannot read the baseline")?.into()),
        };
        Ok(profile)
    }
}

/// Rates need no more than a part of the time, so this stops at a limit.
fn read_briefly(past: &Past, rules: Rules, filter: &Filter) -> Result<Profile> {
    let start = Instant::now();
    past.profile(rules, Detail::BASELINE.of(filter, false), |window| {
        window.until(|| start.elapsed() > TIME_LIMIT)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::Timestamp;

    fn resolved(baseline: &str, window: &str) -> Result<String> {
        let now =
            "2026-03-02T08:00:00Z".parse::<Timestamp>()?.to_zoned_datetime(jiff::tz::TimeZone::UTC);
        let past = Past { directory: "/".into(), range: window.parse::<Stretch>()?.resolve(&now)? };
        let baseline = if baseline.is_empty() { Baseline::default() } else { baseline.parse()? };
        let show = |time| Timestamp::try_from(time).unwrap().strftime("%d %H:%M").to_string();
        let other = baseline.of(&past, &now)?.map(|it| [it.range.start, it.range.end].map(show));
        Ok(other.unwrap_or_default().join(" "))
    }

    #[test]
    fn each_way_to_give_a_baseline_names_its_window() {
        for (baseline, window, expected) in [
            ("", "07:00..07:20", "02 06:40 02 07:00"),
            ("", "07:00..07:01", "02 06:55 02 07:00"),
            ("", "6h..", "02 01:00 02 02:00"),
            ("1d", "07:00..07:20", "01 07:00 01 07:20"),
            ("03:10", "07:00..07:20", "02 03:10 02 03:30"),
            ("2h..1h", "07:00..07:20", "02 06:00 02 07:00"),
            ("None", "07:00..07:20", " "),
        ] {
            assert_eq!(resolved(baseline, window).unwrap(), expected, "{baseline} {window}");
        }
        for bad in ["yesterday", "1h..x", "1h..2h"] {
            assert!(resolved(bad, "15m..").is_err(), "{bad}");
        }
    }
}
