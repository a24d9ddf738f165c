use crate::analysis::samples::{after, at, futex, profile, stack, thread, wait, waits};
use crate::analysis::{By, Classifier, Filter, Row, rows};
use crate::model::{Delivery, State, Wait};
use crate::render::{Format, Options, render};
use clap::ValueEnum;
use proptest::prelude::*;
use std::time::Duration;

prop_compose! {
    fn any_wait()(
        tid in 1..4_u32,
        comm in prop::sample::select(vec!["a;b c", "", "#x", "\x1b[2J\n"]),
        kernel in prop::sample::select(vec!["", "futex_wait", "do_fsync", "ep_poll"]),
        user in prop::sample::select(vec!["", "pthread_mutex_lock f;g", "aeMain"]),
        state in prop::sample::select(State::ALL.to_vec()),
        nanos in prop::array::uniform4(0..3_000_000_000_u64),
        count in 0..4_u64,
        [open, throttled, direct, woken] in any::<[bool; 4]>(),
        owner in prop::option::of(1..4_u32),
    ) -> Wait {
        let [duration, runqueue, longest, _] = nanos.map(Duration::from_nanos);
        let plain = wait(&thread(tid, comm), &stack(kernel, user), 1);
        let other = Wait { thread: thread(tid % 3 + 1, comm), ..plain.clone() };
        Wait {
            state, duration, runqueue, longest, count, open, throttled,
            time: crate::model::Timestamp(nanos[3]),
            delivery: if direct { Delivery::Direct } else { Delivery::Dumped },
            object: futex(8, owner),
            waker: after(&other, 500).filter(|_| woken),
            kind: if count > 1 { crate::model::WaitKind::Sum } else { crate::model::WaitKind::Piece(plain.id_by_its_fields()) },
            rivals: vec![other.thread],
            ..plain
        }
    }
}

fn rendered(waits: &[Wait], format: Format, by: Option<By>) -> String {
    let options = Options { by, wakers: true, stacks: true, ..Options::default() };
    let mut out = Vec::new();
    render(&profile(waits.to_vec()), format, &options, &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

    #[test]
    fn every_key_and_part_holds_each_nanosecond_and_wait_once(
        waits in prop::collection::vec(any_wait(), 0..30),
    ) {
        let sums = waits.iter().fold((Duration::ZERO, 0), |(t, n), w| (t + w.duration, n + w.count));
        let profile = profile(waits.clone());
        for &by in By::value_variants() {
            let rows = rows(&profile, by, false, true);
            let stats = || rows.iter().map(|row| &row.stats);
            prop_assert_eq!((stats().map(|s| s.time).sum(), stats().map(|s| s.count).sum()), sums);
        }
        let mut classifier = Classifier::default();
        let parts: Vec<_> = waits.iter().flat_map(|wait| classifier.parts(wait)).collect();
        let time = parts.iter().map(|part| part.duration).sum();
        prop_assert_eq!((time, parts.iter().map(|part| part.count).sum()), sums);
    }

    #[test]
    fn formats_keep_the_total_and_names_stay_text(
        waits in prop::collection::vec(any_wait(), 0..30),
        by in prop::option::of(prop::sample::select(By::value_variants())),
    ) {
        let total: Duration = waits.iter().map(|wait| wait.duration).sum();
        let folded = rendered(&waits, Format::Folded, by);
        prop_assert!(!folded.contains("a;b") && !folded.contains("f;g"));
        prop_assert!(!folded.lines().any(|line| line.starts_with(['#', ';', ' '])));
        let micros = folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u128>());
        prop_assert_eq!(micros.map(Result::unwrap).sum::<u128>(), (total.as_nanos() + 500) / 1000);

        let json: serde_json::Value = serde_json::from_str(&rendered(&waits, Format::Json, by))?;
        let seconds = json["rows"].as_array().unwrap().iter().map(|row| row["seconds"].as_f64());
        prop_assert!((seconds.map(Option::unwrap).sum::<f64>() - total.as_secs_f64()).abs() < 1e-6);

        let text = rendered(&waits, Format::Text, by);
        prop_assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }
}

#[test]
fn equal_waits_share_an_entry_even_without_shared_arcs() {
    let profile = profile((0..40_000).map(|_| wait(&thread(1, "a"), &stack("k", "f main"), 1)));
    assert_eq!((profile.entries.len(), profile.totals().count), (1, 40_000));
}

#[test]
fn all_pieces_of_a_long_wait_go_to_the_waker_that_ended_it() {
    let whole = wait(&thread(1, "a"), &stack("futex_wait", "f"), 7000);
    let piece = |end: u64, millis| {
        crate::analysis::samples::piece(Wait {
            time: at(end),
            duration: Duration::from_millis(millis),
            longest: Duration::from_millis(end - 1000),
            delivery: Delivery::Direct,
            ..whole.clone()
        })
    };
    let open = |end, millis| Wait { open: true, count: 0, ..piece(end, millis) };
    let waker = after(&wait(&thread(2, "b"), &stack("", "g"), 1), 0);
    let profile =
        profile([open(3000, 2000), open(6000, 3000), Wait { waker, ..piece(8000, 2000) }]);
    let [row] = &rows(&profile, By::Waker, false, true)[..] else { panic!("{profile:?}") };
    assert_eq!((&*row.key, row.stats.time, row.stats.count), ("b/2", whole.duration, 1));
    assert_eq!(row.entries[0].timeline.len(), 1);
}

#[test]
fn a_rare_stall_stays_visible_among_short_waits() {
    let (who, site) = (thread(1, "a"), stack("do_fsync", "fsync"));
    let short = (0..100).map(|_| waits(&who, &site, 10));
    let profile = profile(short.chain([Wait { time: at(1234), ..wait(&who, &site, 300) }]));
    let stats = &profile.entries[0].stats;
    assert!(stats.quantile(0.99).unwrap() < Duration::from_micros(110));
    let longest = stats.longest.unwrap();
    assert_eq!(longest.length.as_millis(), 300);
    assert_eq!(longest.end, std::time::UNIX_EPOCH + Duration::from_millis(1234));
}

#[test]
fn a_wait_that_queued_for_a_cpu_is_still_one_wait_of_its_whole_length() {
    let sum = waits(&thread(1, "a"), &stack("do_fsync", "fsync"), 1000);
    let profile = profile([Wait { runqueue: Duration::from_millis(10), ..sum }]);
    let medians = |by| {
        let median = |row: &Row| row.stats.quantile(0.5).unwrap().as_secs_f64();
        let tenths = |row: &Row| (row.stats.occurrences(), (median(row) * 1e4).round());
        rows(&profile, by, false, true).iter().map(tenths).collect::<Vec<_>>()
    };
    assert_eq!(medians(By::Stack), [(100, 100.0)]);
    assert_eq!(medians(By::Reason), [(100, 100.0), (100, 1.0)]);
}

#[test]
fn the_timeline_keeps_the_longest_direct_waits_and_counts_the_rest() {
    let one = Wait { delivery: Delivery::Direct, ..wait(&thread(1, "a"), &stack("", "f"), 1) };
    let lasting = |length| Wait { duration: length, longest: length, ..one.clone() };
    let profile = profile((1..=50_010).map(Duration::from_micros).map(lasting));
    let lengths = profile.entries[0].timeline.iter().map(|moment| moment.length.as_micros());
    assert_eq!((lengths.clone().count(), lengths.min()), (50_000, Some(11)));
    assert_eq!(profile.recording.left_off_timeline, 10);
}

#[test]
fn a_cgroup_filter_takes_whole_components_however_the_path_is_written() {
    for (path, kept) in [
        ("/system.slice", true),
        ("system.slice/app.service/", true),
        ("/sys/fs/cgroup/system.slice", true),
        ("/", true),
        ("/system", false),
        ("/system.slice/app.service/child", false),
    ] {
        let mut profile = profile([wait(&thread(1, "a"), &stack("", "f"), 1)]);
        profile.filter(&Filter { cgroups: vec![path.into()], ..Filter::default() });
        assert_eq!(profile.entries.len() == 1, kept, "{path}");
    }
}
