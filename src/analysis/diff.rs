//! What grew and shrank between two profiles, per second of recording.

use super::intern::address;
use super::{Entry, Profile, Reason, ShownFrame, Verdict, object_label, pool_name, shown_frames};
use crate::model::Object;
use rustc_hash::FxHashMap;
use std::ops::AddAssign;

/// Two profiles, matched by names alone: ids and addresses differ from run to run.
pub struct Diff<'a> {
    pub before: &'a Profile,
    pub after: &'a Profile,
    pub with_idle: bool,
    pub total: Change,
    /// The largest change comes first, in both lists.
    pub reasons: Vec<(Reason, Change)>,
    pub stacks: Vec<StackChange<'a>>,
}

/// The change in one pool's waits for one reason under one stack, on one file or peer.
pub struct StackChange<'a> {
    /// The threads' name, with `*` for a serial number.
    pub pool: String,
    pub frames: Vec<ShownFrame<'a>>,
    /// The file or peer that they waited on.
    pub object: Option<String>,
    /// The largest of these waits, before if there were any then.
    pub example: &'a Entry,
    pub change: Change,
}

/// Some waits in both profiles.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Change {
    pub before: Rate,
    pub after: Rate,
}

/// Waiting per second of recording.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rate {
    /// Also the mean number of threads that were waiting.
    pub seconds: f64,
    pub waits: f64,
}

impl Change {
    /// By how many seconds a second the waiting grew.
    pub fn growth(&self) -> f64 {
        self.after.seconds - self.before.seconds
    }
}

impl AddAssign for Change {
    fn add_assign(&mut self, other: Self) {
        for (sum, rate) in [(&mut self.before, other.before), (&mut self.after, other.after)] {
            sum.seconds += rate.seconds;
            sum.waits += rate.waits;
        }
    }
}

impl<'a> Diff<'a> {
    /// Compares two profiles. `lines` is as for [`shown_frames`].
    pub fn new(before: &'a Profile, after: &'a Profile, with_idle: bool, lines: bool) -> Self {
        let mut stacks: Vec<StackChange> = Vec::new();
        let (mut by_address, mut by_name) = (FxHashMap::default(), FxHashMap::default());
        let (mut total, mut reasons) = (Change::default(), Reason::ALL.map(|_| Change::default()));
        for (profile, is_after) in [(before, false), (after, true)] {
            let length = profile.recording.length.as_secs_f64().max(1e-9);
            for entry in &profile.entries {
                if entry.class.verdict == Verdict::Idle && !with_idle {
                    continue;
                }
                let (reason, stats) = (entry.class.reason, &entry.stats);
                let on = entry.object.as_ref();
                let shortcut =
                    (address(&entry.thread), address(&entry.stack), on.map(address), reason);
                let at = *by_address.entry(shortcut).or_insert_with(|| {
                    let object = on.and_then(|object| lasting_name(object));
                    let names =
                        (pool_name(&entry.thread.comm), shown_frames(&entry.stack, lines), object);
                    *by_name.entry((names.clone(), reason)).or_insert_with(|| {
                        let ((pool, frames, object), change) = (names, Change::default());
                        stacks.push(StackChange { pool, frames, object, example: entry, change });
                        stacks.len() - 1
                    })
                });
                let mut part = Change::default();
                *(if is_after { &mut part.after } else { &mut part.before }) = Rate {
                    seconds: stats.time.as_secs_f64() / length,
                    waits: stats.count as f64 / length,
                };
                stacks[at].change += part;
                reasons[reason as usize] += part;
                total += part;
            }
        }
        let mut reasons: Vec<_> = Reason::ALL.into_iter().zip(reasons).collect();
        reasons.retain(|(_, change)| *change != Change::default());
        let larger_first = |a: &Change, b: &Change| b.growth().abs().total_cmp(&a.growth().abs());
        reasons.sort_by(|a, b| larger_first(&a.1, &b.1));
        stacks.sort_by(|a, b| larger_first(&a.change, &b.change));
        Self { before, after, with_idle, total, reasons, stacks }
    }
}

/// The name of a file or peer. Other objects have none that would hold in another run.
fn lasting_name(object: &Object) -> Option<String> {
    matches!(object, Object::File { .. } | Object::Socket(..)).then(|| object_label(object, false))
}
