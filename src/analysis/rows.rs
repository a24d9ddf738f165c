//! A profile summed by one key.

use super::intern::address;
use super::{
    Entry, Profile, Reason, Stats, Totals, object_label, process_label, shown_frames, thread_label,
    waker_label,
};
use crate::model::{Object, Pid, Thread, Tid, Waker};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::time::Duration;

/// What rows are keyed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Reason,
    Thread,
    Process,
    Cgroup,
    Stack,
    Waker,
    Object,
}

/// The entries that share a key.
#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub key: String,
    /// The thread that the key names or belongs to, under its last name: by thread, process and
    /// waker, and for a futex.
    pub thread: Option<&'a Thread>,
    pub stats: Stats,
    pub totals: Totals,
    /// Time by `reason as usize`.
    pub reasons: [Duration; Reason::ALL.len()],
    /// The longest in total comes first. Never empty.
    pub entries: Vec<&'a Entry>,
}

/// What tells rows apart.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// Ids outlast names: a thread that renames itself is one row.
    Ids(Pid, Option<Tid>),
    Text(Option<Pid>, String),
}

/// Why an entry may lack a waker and an object: 1 for run-queue time, 2 for running time.
fn absence(entry: &Entry) -> usize {
    let reason = entry.class.reason;
    usize::from(reason.is_cpu()) + 2 * usize::from(reason == Reason::Running)
}

impl By {
    /// An entry's key. `lines` is as for [`shown_frames`], `addresses` as for [`object_label`].
    pub fn key(self, entry: &Entry, lines: bool, addresses: bool) -> String {
        let absent = ["[none]", "[cpu]", "[running]"][absence(entry)];
        match self {
            Self::Reason => entry.class.reason.name().to_owned(),
            Self::Thread => thread_label(&entry.thread),
            Self::Process => process_label(&entry.thread),
            Self::Cgroup => entry.cgroup.path.to_string(),
            Self::Stack => {
                let frames = shown_frames(&entry.stack, lines);
                frames.iter().map(|frame| &*frame.name).collect::<Vec<_>>().join(";")
            }
            Self::Waker => entry.waker.as_ref().map_or(absent.to_owned(), waker_label),
            Self::Object => {
                entry.object.as_ref().map_or(absent.to_owned(), |on| object_label(on, addresses))
            }
        }
    }

    /// Equal for entries that surely share a row, and cheap.
    fn shortcut(self, entry: &Entry) -> (usize, usize) {
        let cpu = absence(entry);
        match self {
            Self::Reason => (entry.class.reason as usize, 0),
            Self::Thread | Self::Process => (address(&entry.thread), 0),
            Self::Cgroup => (address(&entry.cgroup), 0),
            Self::Stack => (address(&entry.stack), 0),
            Self::Waker => match &entry.waker {
                Some(Waker::Thread(waker)) => (address(&waker.thread), 0),
                Some(Waker::Interrupt(interrupt)) => (1, *interrupt as usize),
                None => (0, cpu),
            },
            Self::Object => {
                entry.object.as_ref().map_or((0, cpu), |on| (address(on), entry.thread.pid.0 as _))
            }
        }
    }

    fn thread(self, entry: &Entry) -> Option<&Thread> {
        match (self, &entry.waker, entry.object.as_deref()) {
            (Self::Thread | Self::Process, ..)
            | (Self::Object, _, Some(Object::Futex { .. } | Object::Primitive { .. })) => {
                Some(&entry.thread)
            }
            (Self::Waker, Some(Waker::Thread(waker)), _) => Some(&waker.thread),
            _ => None,
        }
    }
}

/// Sums a profile's entries by a key. The longest in total comes first.
pub fn rows(profile: &Profile, by: By, lines: bool, addresses: bool) -> Vec<Row<'_>> {
    rows_of(profile.entries.iter(), by, lines, addresses)
}

/// The same for any entries of one profile.
pub fn rows_of<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    by: By,
    lines: bool,
    addresses: bool,
) -> Vec<Row<'a>> {
    let mut rows: Vec<Row> = Vec::new();
    let mut shortcuts = FxHashMap::default();
    let mut identities = FxHashMap::default();
    for entry in entries {
        let at = *shortcuts.entry(by.shortcut(entry)).or_insert_with(|| {
            let (key, thread) = (by.key(entry, lines, addresses), by.thread(entry));
            let identity = match by {
                By::Thread => Identity::Ids(entry.thread.pid, Some(entry.thread.tid)),
                By::Process => Identity::Ids(entry.thread.pid, None),
                _ => Identity::Text(thread.map(|thread| thread.pid), key.clone()),
            };
            *identities.entry(identity).or_insert_with(|| {
                let (stats, totals, reasons, entries) = Default::default();
                rows.push(Row { key, thread, stats, totals, reasons, entries });
                rows.len() - 1
            })
        });
        let row = &mut rows[at];
        row.stats.merge_sums(&entry.stats);
        row.totals.add(entry);
        let by_reason = &mut row.reasons[entry.class.reason as usize];
        *by_reason = by_reason.saturating_add(entry.stats.time);
        row.entries.push(entry);
    }
    for row in &mut rows {
        // A wait's length includes its run-queue time, which is no second wait beside it.
        let has_waits = row.entries.iter().any(|entry| entry.is_first_part());
        for entry in row.entries.iter().filter(|entry| entry.is_first_part() || !has_waits) {
            row.stats.merge_lengths(&entry.stats);
        }
    }
    if matches!(by, By::Thread | By::Process) {
        for row in &mut rows {
            let seen = |entry: &&&Entry| entry.stats.longest.map(|moment| moment.end);
            if let Some(last) = row.entries.iter().max_by_key(seen) {
                (row.key, row.thread) = (by.key(last, lines, addresses), Some(&*last.thread));
            }
        }
    }
    rows.sort_by_key(|row| Reverse(row.stats.time));
    rows
}

impl Row<'_> {
    /// The reasons that have time here, the longest first.
    pub fn top_reasons(&self) -> Vec<(Reason, Duration)> {
        let mut reasons: Vec<_> = Reason::ALL.into_iter().zip(self.reasons).collect();
        reasons.retain(|(_, time)| !time.is_zero());
        reasons.sort_by_key(|&(_, time)| Reverse(time));
        reasons
    }
}
