//! What history lacks of a window, in words.

use crate::analysis::Profile;
use crate::render::units::{date_and_time, duration};
use std::ops::Range;
use std::time::{Duration, SystemTime};

/// Less than this is a drift of the clocks.
const LEAST_GAP: Duration = Duration::from_millis(500);

type Span = Range<SystemTime>;

/// What a profile lacks of the window that was `asked` for, and then the bounds of the history that
/// is `kept`. Nothing, if the profile covers the window and has something to show.
pub fn sentences(profile: &Profile, asked: Span, kept: Option<Span>) -> Vec<String> {
    let recording = &profile.recording;
    let mut sentences = match recording.header {
        Some(_) => missing(&asked, recording.start..recording.end, recording.length),
        None if asked.start > SystemTime::now() => {
            vec![format!("This window, {}, lies in the future.", between(&asked))]
        }
        None => vec![format!("Nothing was recorded {}.", between(&asked))],
    };
    sentences.extend(profile.why_empty.as_ref().map(|why| format!("In this window, {why}.")));
    if !sentences.is_empty() {
        sentences.push(bounds(kept));
    }
    sentences
}

/// Where history begins and ends.
pub fn bounds(kept: Option<Span>) -> String {
    let Some(kept) = kept else { return "There is no history yet.".to_owned() };
    let [start, end] = [kept.start, kept.end].map(date_and_time);
    format!("History begins at {start} and ends at {end}.")
}

/// A sentence for each end and for the middle, if that has a gap. `length` is the time recorded.
fn missing(asked: &Span, recorded: Span, length: Duration) -> Vec<String> {
    let time = |span: &Span| span.end.duration_since(span.start).unwrap_or_default();
    let (before, after) = (asked.start..recorded.start, recorded.end..asked.end);
    let gaps = [
        (time(&before), format!("at the start of this window, {}", between(&before))),
        (time(&recorded).saturating_sub(length), "inside this window".to_owned()),
        (time(&after), format!("at the end of this window, {}", between(&after))),
    ];
    let gaps = gaps.into_iter().filter(|(time, _)| *time >= LEAST_GAP);
    gaps.map(|(time, place)| format!("{} is missing {place}.", long_duration(time))).collect()
}

fn between(span: &Span) -> String {
    format!("from {} to {}", date_and_time(span.start), date_and_time(span.end))
}

/// A gap can last for days, which nobody reads in seconds.
fn long_duration(time: Duration) -> String {
    match time.as_secs_f64() {
        ..120.0 => duration(time),
        seconds @ ..7200.0 => format!("{:.0} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_gap_is_told_with_its_place_and_a_drift_of_the_clocks_is_not() {
        let at = |millis| SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        let told = |start, end, length| {
            let length = Duration::from_millis(length);
            let all = missing(&(at(0)..at(600_000)), at(start)..at(end), length);
            all.iter().map(|it| it.split(" this").next().unwrap().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(told(100, 599_900, 599_700), [""; 0]);
        assert_eq!(told(300_000, 600_000, 300_000), ["5 min is missing at the start of"]);
        assert_eq!(
            told(0, 590_000, 588_000),
            ["2.00 s is missing inside", "10.0 s is missing at the end of"]
        );
    }
}
