//! A profile that Parca and Pyroscope take with their default limits.
//!
//! Its labels have few values, since each set of them is a series there. What does not fit loses its
//! stack and then its process, the least time first, but never its time or its labels.

use super::tables::{Numbered, Tables};
use super::{compress, proto};
use crate::analysis::{Profile, Reason, Verdict, View};
use crate::model::Stack;
use crate::perfdata::nanos;
use crate::render::summary::caveats;
use prost::Message;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::hash::Hash;
use std::io::{self, Write};
use std::sync::Arc;

/// Pyroscope's `max-profile-stacktrace-samples`.
const MAX_SAMPLES: usize = 16_000;
/// Before compression. Pyroscope's rate limit never passes over 2 MiB at once, and nodes share it.
const MAX_BYTES: usize = 1 << 20;
/// Pyroscope cuts a string of over 64 KiB at any byte, and then refuses it if that broke its UTF-8.
const MAX_STRING: usize = 1024;
/// One sample in so many is kept for the remaining stacks of a process.
const PROCESS_SHARE: usize = 10;
/// There is a set of labels for each reason and each of the three verdicts, at most.
const LABEL_SETS: usize = 3 * Reason::ALL.len();

/// Both stores make it part of a metric name, so it has only letters and `_`.
fn sample_type(view: View) -> &'static str {
    match view {
        View::OffCpu => "off_cpu",
        View::OnCpu => "on_cpu",
        View::Wall => "wall",
        View::Goroutines => "goroutine_time",
    }
}

/// What becomes one sample.
#[derive(Clone, Copy)]
struct Row<'a> {
    labels: (Reason, Verdict),
    /// `None` for those that did not fit.
    process: Option<&'a str>,
    /// The same.
    stack: Option<&'a Stack>,
    nanos: u64,
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    compress(&bounded(profile, MAX_SAMPLES, MAX_BYTES), out)
}

fn bounded(profile: &Profile, max_samples: usize, max_bytes: usize) -> proto::Profile {
    let (rows, comments) = (rows(profile), caveats(profile));
    let mut room = max_samples.saturating_sub(LABEL_SETS);
    loop {
        let kept = fold(&rows, room);
        let message = message(profile, &kept, &comments);
        let size = message.encoded_len();
        if size <= max_bytes || room == 0 {
            return message;
        }
        // A little less than in proportion, as the tables shrink more slowly than the samples.
        let in_proportion = room.min(kept.len()) * max_bytes / size;
        room = in_proportion * 9 / 10;
    }
}

/// A row for each process name, set of labels and stack, the largest first.
fn rows(profile: &Profile) -> Vec<Row<'_>> {
    // The stacks of two processes have different addresses, but may have the same locations.
    let (mut tables, mut by_locations) = (Tables::new(&profile.recording), Numbered::default());
    let mut numbers = FxHashMap::default();
    let keyed = profile.entries.iter().map(|entry| {
        let number = numbers.entry(Arc::as_ptr(&entry.stack));
        let number = *number.or_insert_with(|| by_locations.index(tables.stack(&entry.stack)));
        let row = Row {
            labels: (entry.class.reason, entry.class.verdict),
            process: Some(&entry.thread.process),
            stack: Some(&entry.stack),
            nanos: nanos(entry.stats.time),
        };
        ((row.labels, row.process, number), row)
    });
    merge(keyed)
}

/// At most `room` rows with a stack or a process, and one more for each set of labels.
fn fold<'a>(rows: &[Row<'a>], room: usize) -> Vec<Row<'a>> {
    if rows.len() <= room {
        return rows.to_vec();
    }
    let (with_stacks, rest) = rows.split_at(room - room / PROCESS_SHARE);
    let by_process =
        rest.iter().map(|&row| ((row.labels, row.process), Row { stack: None, ..row }));
    let by_process = merge(by_process);
    let (with_processes, rest) = by_process.split_at(by_process.len().min(room / PROCESS_SHARE));
    let by_labels = merge(rest.iter().map(|&row| (row.labels, Row { process: None, ..row })));
    [with_stacks, with_processes, &by_labels].concat()
}

/// Adds up the rows that have the same key. The largest comes first.
fn merge<'a, K: Hash + Eq>(keyed: impl Iterator<Item = (K, Row<'a>)>) -> Vec<Row<'a>> {
    let (mut keys, mut merged) = (Numbered::default(), Vec::<Row>::new());
    for (key, row) in keyed {
        let Some(sum) = merged.get_mut(keys.index(key) as usize) else {
            merged.push(row);
            continue;
        };
        sum.nanos = sum.nanos.saturating_add(row.nanos);
    }
    merged.sort_by_key(|row| Reverse(row.nanos));
    merged
}

fn message(profile: &Profile, rows: &[Row], comments: &[String]) -> proto::Profile {
    let mut tables = Tables::new(&profile.recording);
    let message = proto::Profile {
        sample_types: vec![tables.value_type(sample_type(profile.view), "nanoseconds")],
        default_sample_type: tables.string(sample_type(profile.view)),
        // It is in the name of every series, so it must suit any sample type.
        period_type: Some(tables.value_type("wallclock", "nanoseconds")),
        samples: rows.iter().map(|row| sample(row, &mut tables)).collect(),
        ..Default::default()
    };
    let mut message = tables.finish(message, &profile.recording, comments);
    message.strings.iter_mut().for_each(shorten);
    message
}

fn sample(row: &Row, tables: &mut Tables) -> proto::Sample {
    let mut locations = match row.stack {
        Some(stack) => tables.stack(stack),
        None => vec![tables.pseudo_frame("[other stacks]")],
    };
    locations.push(tables.pseudo_frame(row.process.unwrap_or("[other processes]")));
    let (reason, verdict) = row.labels;
    let labels = vec![
        tables.text_label("reason", reason.name()),
        tables.text_label("verdict", verdict.name()),
    ];
    proto::Sample { locations, values: vec![row.nanos], labels }
}

fn shorten(text: &mut String) {
    if text.len() > MAX_STRING {
        let end = (0..=MAX_STRING - '…'.len_utf8()).rfind(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        text.push('…');
    }
}

#[cfg(test)]
#[path = "../../../tests/it/support/stores.rs"]
mod stores;

#[cfg(test)]
mod tests {
    use super::stores::Stored;
    use super::*;
    use crate::analysis::samples::{profile, stack, thread, wait};
    use crate::model::{Thread, Wait};
    use proptest::prelude::*;
    use std::time::{Duration, SystemTime};

    fn sleep(process: &str, function: &str, millis: u64) -> Wait {
        let thread = Thread { process: process.into(), ..Thread::clone(&thread(1, "a")) };
        wait(&Arc::new(thread), &stack("do_nanosleep", &format!("{function} main")), millis)
    }

    fn just_now(waits: impl IntoIterator<Item = Wait>) -> Profile {
        let mut profile = profile(waits);
        profile.recording.start = SystemTime::now();
        profile
    }

    fn accepted(message: &proto::Profile) -> Stored {
        let mut file = Vec::new();
        compress(message, &mut file).unwrap();
        let stored = Stored::parse(&file);
        assert_eq!(stored.objections(), [""; 0]);
        stored
    }

    fn stored(waits: impl IntoIterator<Item = Wait>) -> Stored {
        accepted(&bounded(&just_now(waits), MAX_SAMPLES, MAX_BYTES))
    }

    #[test]
    fn too_many_stacks_keep_their_total_and_the_largest_their_frames() {
        let functions = |n: u64| format!("f{} g{}", n % 200, (n - 1) / 200);
        let stored = stored((1..=20_000).map(|n| sleep("db", &functions(n), n)));
        assert_eq!(stored.time_under("db"), Duration::from_millis(20_000 * 20_001 / 2));
        assert_eq!(stored.time_under("g99"), Duration::from_millis((19_801..=20_000).sum()));
        assert_eq!(stored.time_under("g0"), Duration::ZERO);
        assert!(stored.sample_count() > 14_000 && !stored.time_under("[other stacks]").is_zero());
    }

    #[test]
    fn long_names_are_cut_and_many_of_them_folded() {
        let name = |n: u64| format!("{n}{}", "é".repeat(if n == 5000 { 40_000 } else { 500 }));
        let stored = stored((1..=5000).map(|n| sleep(&format!("p{n}"), &name(n), n)));
        assert_eq!(stored.total(), Duration::from_millis(5000 * 5001 / 2));
        assert_eq!(stored.time_under(&format!("5000{}…", "é".repeat(508))), Duration::from_secs(5));
        assert!(stored.sample_count() > 700 && !stored.time_under("[other processes]").is_zero());
    }

    #[test]
    fn a_profile_without_waits_is_taken() {
        assert_eq!(stored([]).sample_count(), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

        #[test]
        fn any_limits_are_kept_and_so_is_the_time_of_each_reason(
            waits in prop::collection::vec(("[a-j]", "[a-zé]{1,40}", 1..1000u64, any::<bool>()), 0..150),
            max_samples in LABEL_SETS..200, max_bytes in 500..6000usize,
        ) {
            let (mut slept, mut synced) = (Duration::ZERO, Duration::ZERO);
            let profile = just_now(waits.into_iter().map(|(process, function, millis, syncs)| {
                let mut wait = sleep(&process, &function, millis);
                if syncs {
                    Arc::make_mut(&mut wait.stack).kernel = stack("vfs_fsync", "").kernel.clone();
                }
                *(if syncs { &mut synced } else { &mut slept }) += wait.duration;
                wait
            }));
            let message = bounded(&profile, max_samples, max_bytes);
            prop_assert!(message.samples.len() <= max_samples && message.encoded_len() <= max_bytes);
            let stored = accepted(&message);
            prop_assert_eq!(stored.time_labelled("reason", "sleep"), slept);
            prop_assert_eq!(stored.time_labelled("reason", "disk"), synced);
        }
    }
}
