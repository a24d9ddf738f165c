//! What every view says of a recording as a whole.

use super::units::{counted, date_and_time, duration};
use crate::analysis::{Entry, Profile, Recording, Verdict, View};
use std::time::Duration;

/// Less than this is a drift of the clocks.
pub const LEAST_GAP: Duration = Duration::from_millis(500);

/// `30.0 s on db1 from 2025-01-31 03:12:45 CET`.
pub fn origin(recording: &Recording) -> String {
    let host = recording.header.as_ref().filter(|header| !header.hostname.is_empty());
    let host = host.map(|header| format!(" on {}", header.hostname)).unwrap_or_default();
    format!("{}{host} from {}", duration(recording.length), date_and_time(recording.start))
}

/// A clause on the time that is a window's share of sums, if there is any.
pub fn estimate(profile: &Profile) -> Option<String> {
    let time = Some(profile.totals().estimated)
        .filter(|time| !time.is_zero() && profile.view != View::Goroutines)?;
    Some(format!("{} is estimated, where the window cuts through summed waits", duration(time)))
}

/// A clause on a kind of time that was asked for and is not there.
pub fn missing_view(profile: &Profile) -> Option<String> {
    let missing = match profile.view {
        View::OffCpu => None,
        View::Goroutines => profile.goroutines.is_empty().then_some("goroutines"),
        View::OnCpu | View::Wall => (!profile.has_running_time()).then_some("running time"),
    };
    Some(format!("the recording holds no {}", missing?))
}

/// A clause on how coarse the time of goroutines is, if it is shown or holds work up.
fn sampling_of_goroutines(profile: &Profile) -> Option<String> {
    let spacing = duration(profile.goroutines.spacing()?);
    let is_stall = |it: &Entry| {
        it.is_goroutines()
            && it.class.verdict == Verdict::Stall
            && it.stats.time >= profile.recording.length / 10
    };
    let matters = profile.view == View::Goroutines || profile.passing().any(is_stall);
    matters.then(|| format!("goroutines were sampled, each about every {spacing}"))
}

/// What a reader must know of a profile, even in a format without notes.
pub fn warning(profile: &Profile) -> Option<String> {
    let lack = profile.why_empty.clone().or_else(|| missing_view(profile));
    let Recording { summarized, cut_off, .. } = profile.recording;
    both(lack.or_else(|| estimate(profile)), less_detail(summarized, cut_off))
}

/// Those of two clauses that there are.
pub fn both(first: Option<String>, second: Option<String>) -> Option<String> {
    first.into_iter().chain(second).reduce(|first, second| format!("{first}; {second}"))
}

/// A clause on what a large window of history has left out.
pub fn less_detail(is_summarized: bool, is_cut_off: bool) -> Option<String> {
    let cut_off = "there was only time to read the start of this window; `offcpud report --since` reads all of it";
    let summarized = "this large window has less detail: threads that are gone or matter least are \
                      folded into one (*), which a filter can miss; a shorter window or --full has all";
    both(is_cut_off.then(|| cut_off.into()), is_summarized.then(|| summarized.into()))
}

/// What was filtered away, estimated, sampled, lost or cut short, a clause each.
pub fn caveats(profile: &Profile) -> Vec<String> {
    let (recording, totals) = (&profile.recording, profile.totals());
    let (endings, health) = (profile.endings(), &recording.health);
    let mut caveats = Vec::from_iter(profile.why_empty.clone());
    caveats.extend(missing_view(profile));
    caveats.extend(less_detail(recording.summarized, recording.cut_off));
    caveats.extend(estimate(profile));
    caveats.extend(sampling_of_goroutines(profile));
    if recording.unfinished {
        caveats.push("a file is cut short, so its last waits are missing".to_owned());
    }
    let span = recording.end.duration_since(recording.start).unwrap_or_default();
    let gaps = span.saturating_sub(recording.length);
    if gaps >= LEAST_GAP {
        caveats.push(format!("{} between its start and end is not recorded", duration(gaps)));
    }
    let at_the_ends = recording.unrecorded.saturating_sub(gaps);
    if at_the_ends >= LEAST_GAP && !recording.cut_off {
        let missing = duration(at_the_ends);
        caveats.push(format!("history lacks {missing} at the ends of this window"));
    }
    if profile.entries.iter().any(|entry| entry.stats.sampled) {
        caveats.push("short waits were sampled".to_owned());
    }
    for (time, least, what) in [
        (endings.lost, Default::default(), "[lost]"),
        (endings.unsampled, totals.time / 100, "[unsampled]"),
        (endings.truncated, totals.time / 100, "[truncated]"),
    ] {
        if time > least {
            caveats.push(format!("{} is {what}", duration(time)));
        }
    }
    if health.lost_records > 0 && endings.lost.is_zero() {
        caveats.push(format!("the recorder lost {}", counted(health.lost_records, "record")));
    }
    if health.untracked_threads > 0 {
        caveats.push(format!("{} went untracked", counted(health.untracked_threads, "thread")));
    }
    if health.skipped_hooks > 0 {
        let missed = counted(health.skipped_hooks, "fork");
        caveats.push(format!("{missed} or exec went unseen, so short lives may be missing"));
    }
    if profile.evidence.omitted > 0 {
        let omitted = counted(profile.evidence.omitted, "group");
        caveats.push(format!("{omitted} of sockets had no room, so clients may be undercounted"));
    }
    if health.anomalies > 0 {
        caveats.push(format!("{} could not be true", counted(health.anomalies, "time")));
    }
    if !health.unattributed.is_zero() {
        caveats.push(format!("{} of exited threads is missing", duration(health.unattributed)));
    }
    caveats
}
