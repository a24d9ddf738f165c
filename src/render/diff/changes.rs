//! What a report says of its baseline: the few changes that are large.

use super::{factor, rate};
use crate::analysis::{Change, Diff, Profile, Reason, ratio, symbol_label};
use crate::model::OTHERS;
use crate::render::units::{date_and_time, duration, rfc3339};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// A change is large from so many seconds a second, if it is by this factor too.
const LEAST_GROWTH: f64 = 0.05;
const LEAST_FACTOR: f64 = 1.5;
const LISTED: usize = 20;

#[derive(Serialize)]
pub struct Changes {
    /// Where the baseline starts, and how much of it was recorded.
    start: String,
    seconds: f64,
    pub headline: String,
    /// What grew, the most first, and then what shrank.
    pub items: Vec<Item>,
}

#[derive(Serialize)]
pub struct Item {
    pub text: String,
    #[serde(flatten)]
    place: Place,
    /// In seconds a second.
    before: f64,
    after: f64,
}

/// No more of a stack than a summary keeps.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
struct Place {
    process: String,
    reason: Reason,
    function: Option<String>,
    object: Option<String>,
}

/// `None` without a baseline.
pub fn changes(profile: &Profile) -> Option<Changes> {
    let baseline = profile.baseline.as_deref()?;
    let mut places = FxHashMap::<Place, Change>::default();
    for stack in Diff::new(baseline, profile, false, false).stacks {
        let (class, process) = (&stack.example.class, stack.example.thread.process.to_string());
        let own = class.site.application.as_ref().or(class.site.frames.first());
        // A CPU is waited for wherever a thread happens to be.
        let function =
            own.filter(|_| !class.reason.is_cpu()).map(|it| symbol_label(it, false).into());
        let place = Place { process, reason: class.reason, function, object: stack.object };
        *places.entry(place).or_default() += stack.change;
    }
    // What seems to be missing on one side may have been folded there.
    let folded = [baseline, profile]
        .map(|side| Reason::ALL.map(|it| ratio(side.folded_time(it), side.recording.length)));
    let is_sure = |place: &Place, change: &Change| {
        let room = folded[usize::from(change.growth() < 0.0)][place.reason as usize];
        place.process != OTHERS && change.growth().abs() - room >= LEAST_GROWTH
    };
    let large =
        places.into_iter().filter(|(place, change)| is_large(change) && is_sure(place, change));
    let mut large = Vec::from_iter(large);
    let rank = |change: &Change| {
        (change.growth() < 0.0, std::cmp::Reverse(change.growth().abs().to_bits()))
    };
    large.sort_by(|a, b| (rank(&a.1), &a.0).cmp(&(rank(&b.1), &b.0)));
    let (start, length) = (baseline.recording.start, baseline.recording.length);
    let summary = if baseline.recording.summarized { "a summary of " } else { "" };
    let against = format!("{summary}{} from {}", duration(length), date_and_time(start));
    Some(Changes {
        start: rfc3339(start),
        seconds: length.as_secs_f64(),
        headline: match large.is_empty() {
            true => format!("No large change against {against}"),
            false => format!("Changed against {against}"),
        },
        items: large.into_iter().take(LISTED).map(|(place, change)| item(place, &change)).collect(),
    })
}

fn is_large(change: &Change) -> bool {
    let (before, after) = (change.before.seconds, change.after.seconds);
    before.max(after) >= LEAST_FACTOR * before.min(after)
}

fn item(place: Place, change: &Change) -> Item {
    let (before, after) = (change.before.seconds, change.after.seconds);
    let within = place.function.as_ref().map(|it| format!(" in {it}")).unwrap_or_default();
    let on = place.object.as_ref().map(|it| format!(" on {it}")).unwrap_or_default();
    let (process, reason) = (&place.process, place.reason.name());
    let text = format!(
        "{} → {} ({}): {process} [{reason}]{within}{on}",
        rate(before),
        rate(after),
        factor(change)
    );
    Item { text, place, before, after }
}
