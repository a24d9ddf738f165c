//! Numbers as people read them.

use jiff::tz::TimeZone;
use std::time::{Duration, SystemTime};

/// Three significant digits and a unit: `850 µs`, `1.20 s`. Seconds are the largest unit.
pub fn duration(time: Duration) -> String {
    let nanos = time.as_nanos() as f64;
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| nanos >= scale * 0.9995) else {
        return format!("{nanos} ns");
    };
    match nanos / scale {
        value if value < 9.995 => format!("{value:.2} {unit}"),
        value if value < 99.95 => format!("{value:.1} {unit}"),
        value => format!("{} {unit}", count(value.round() as u64)),
    }
}

/// With thousands separators: `12,345`.
pub fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A count with its noun: `1 wait`, `1,200 waits`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// `part` of `whole` in whole percent, never rounded to none of it.
pub fn percent(part: Duration, whole: Duration) -> String {
    match 100.0 * part.as_secs_f64() / whole.as_secs_f64().max(1e-9) {
        share if share > 0.0 && share < 0.5 => "<1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

/// The local time of day to the millisecond: `03:12:45.678`.
pub fn time_of_day(time: SystemTime) -> String {
    local(time, "%H:%M:%S%.3f")
}

/// The local date and time: `2025-01-31 03:12:45 CET`.
pub fn date_and_time(time: SystemTime) -> String {
    local(time, "%Y-%m-%d %H:%M:%S %Z")
}

/// By how many seconds local time was ahead of UTC.
pub fn utc_offset(time: SystemTime) -> i32 {
    TimeZone::system().to_offset(instant(time)).seconds()
}

/// RFC 3339 in UTC.
pub fn rfc3339(time: SystemTime) -> String {
    instant(time).to_string()
}

fn local(time: SystemTime, format: &str) -> String {
    instant(time).to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

/// A damaged file can hold any time at all.
fn instant(time: SystemTime) -> jiff::Timestamp {
    time.try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_keep_three_digits_across_unit_boundaries() {
        for (nanos, text) in [
            (0, "0 ns"),
            (999, "999 ns"),
            (1_000, "1.00 µs"),
            (9_996_000, "10.0 ms"),
            (999_400_000, "999 ms"),
            (999_600_000, "1.00 s"),
            (12_345_600_000_000, "12,346 s"),
        ] {
            assert_eq!(duration(Duration::from_nanos(nanos)), text);
        }
    }
}
