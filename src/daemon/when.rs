//! Times as people give them: `15m`, `03:12`, `2026-03-01 03:12` or RFC 3339.

use super::config::parse_duration;
use anyhow::{Result, anyhow, ensure};
use jiff::civil::{DateTime, Time};
use jiff::{Timestamp, ZonedDateTime};
use std::ops::Range;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

/// How far back a window without a start reaches.
const DEFAULT_LENGTH: Duration = Duration::from_secs(15 * 60);

/// A time that may depend on when and where it is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Ago(Duration),
    TimeOfDay(Time),
    Local(DateTime),
    Exact(Timestamp),
}

impl FromStr for When {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_lowercase();
        let relative = text.trim_start_matches("now").trim_start_matches('-');
        if text == "now" {
            return Ok(Self::Ago(Duration::ZERO));
        }
        if let Ok(length) = parse_duration(relative.trim_end_matches("ago")) {
            return Ok(Self::Ago(length));
        }
        // An offset's `+` arrives as a space from a URL that did not escape it.
        let with_plus = text.rsplit_once(' ').filter(|(time, _)| time.contains(':'));
        let with_plus = with_plus.map_or(text.clone(), |(time, zone)| format!("{time}+{zone}"));
        if let Ok(exact) = text.parse().or_else(|_| with_plus.parse()) {
            return Ok(Self::Exact(exact));
        }
        let padded = if text.find(':') == Some(1) { format!("0{text}") } else { text.clone() };
        // jiff would drop a zone that it cannot apply, and take `0312` for a time.
        let is_plain = padded.chars().all(|c| c.is_ascii_digit() || "-:. t".contains(c));
        let parsed = match (padded.find(':'), padded.find('-')) {
            (Some(2), None) if is_plain => padded.parse().map(Self::TimeOfDay).ok(),
            (_, Some(4)) if is_plain => padded.parse().map(Self::Local).ok(),
            _ => None,
        };
        parsed.ok_or_else(|| {
            anyhow!("give a time such as 15m, 03:12, \"2026-03-01 03:12\" or 2026-03-01T03:12:00Z")
        })
    }
}

impl When {
    /// A time of day is its last occurrence up to `now`.
    fn resolve(self, now: &ZonedDateTime) -> Result<Timestamp> {
        Ok(match self {
            Self::Ago(length) => now.timestamp().checked_sub(length).unwrap_or(Timestamp::MIN),
            Self::TimeOfDay(time) => {
                let today = now.with().time(time).build()?;
                if today > *now { today.yesterday()? } else { today }.timestamp()
            }
            Self::Local(local) => local.to_zoned_datetime(now.time_zone().clone())?.timestamp(),
            Self::Exact(exact) => exact,
        })
    }
}

/// The window between two times. Its end defaults to now, and its length to 15 minutes.
pub fn window(
    since: Option<When>,
    until: Option<When>,
    now: &ZonedDateTime,
) -> Result<Range<SystemTime>> {
    let mut end = until.unwrap_or(When::Ago(Duration::ZERO)).resolve(now)?;
    let zoned = |time: Timestamp| time.to_zoned_datetime(now.time_zone().clone());
    let start = match since {
        Some(since) => since.resolve(now)?,
        None => When::Ago(DEFAULT_LENGTH).resolve(&zoned(end))?,
    };
    // After a start, a time of day is its next occurrence.
    if let (Some(_), Some(When::TimeOfDay(time))) = (since, until) {
        let same_day = zoned(start).with().time(time).build()?;
        end =
            if same_day.timestamp() < start { same_day.tomorrow()? } else { same_day }.timestamp();
    }
    ensure!(start < end, "the window ends at {end:.0} and so before it begins, at {start:.0}");
    let system = |time: Timestamp| SystemTime::try_from(time.max(Timestamp::UNIX_EPOCH));
    Ok(system(start)?..system(end)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn resolved(since: &str, until: Option<&str>) -> Result<String> {
        let zone = jiff::tz::TimeZone::fixed(jiff::tz::offset(2));
        let now = "2026-03-01T08:00:00Z".parse::<Timestamp>()?.to_zoned_datetime(zone);
        let window = window(Some(since.parse()?), until.map(str::parse).transpose()?, &now)?;
        let show = |time| Timestamp::try_from(time).unwrap().strftime("%d %H:%M").to_string();
        Ok(format!("{} to {}", show(window.start), show(window.end)))
    }

    #[test]
    fn each_way_to_give_a_time_means_the_same_instant() {
        let relative = ["6h48m", "408 M ago", "-408m", "now-408m"];
        let local = ["03:12", "3:12", "03:12:00", "2026-03-01 03:12", "2026-03-01T03:12"];
        let exact =
            ["2026-03-01T01:12:00Z", "2026-03-01T06:12:00+05:00", "2026-03-01T06:12:00 05:00"];
        for text in [&relative[..], &local, &exact].concat() {
            assert_eq!(resolved(text, None).unwrap(), "01 01:12 to 01 08:00", "{text}");
        }
    }

    #[test]
    fn times_of_day_span_midnight_and_the_present() {
        assert_eq!(resolved("23:50", Some("00:10")).unwrap(), "28 21:50 to 28 22:10");
        assert_eq!(resolved("09:50", Some("10:10")).unwrap(), "01 07:50 to 01 08:10");
    }

    #[test]
    fn unclear_times_and_reversed_windows_are_refused() {
        for text in ["15", "0312", "30x", "", "03:12 pm", "03:12+01:00", "01/02/2026"] {
            assert!(resolved(text, None).unwrap_err().to_string().contains("such as"), "{text}");
        }
        assert!(resolved("5m", Some("10m")).unwrap_err().to_string().contains("before it begins"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_gives_a_window_or_an_error(text in "[-+0-9]{0,19}[-:yTZms é]{0,2}[0-9:-]{0,8}") {
            prop_assert!(resolved(&text, Some("03:12")).map_or(true, |shown| shown.contains("to")));
        }
    }
}
