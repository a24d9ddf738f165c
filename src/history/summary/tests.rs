use super::chart::Charter;
use super::{Content, Maker, Summarizer, list};
use crate::analysis::samples::{after, at, piece, stack, thread, wait, waits};
use crate::analysis::{
    Classifier, Filter, Graph, IdList, Profile, ProfileBuilder, Reason, Rules, Verdict, findings,
    suspects,
};
use crate::history::tests::{closed, header};
use crate::history::{Detail, Limits, Past, Store, files};
use crate::model::period::tests::{period, wall};
use crate::model::period::{Period, periods};
use crate::model::{
    Census, Cgroup, CgroupId, Crowd, Endpoint, Interrupt, Life, LifeEvent, Pid, Running, Sight,
    Sighting, State, Survey, TaskState, Thread, Tid, Update, Wait, Waker,
};
use proptest::prelude::*;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const SUMMARY: Detail = Detail { bytes: 0, entries: 0, rows: 200, ..Detail::FULL };
const SEGMENT: u64 = 30_000;

fn summarize(updates: impl IntoIterator<Item = Update>, limit: usize) -> Vec<Update> {
    let mut summarizer = Summarizer::new(Rules::default(), limit);
    updates.into_iter().for_each(|update| summarizer.add(update));
    summarizer.finish()
}

fn stream(periods: Vec<Period>) -> Vec<Update> {
    periods.into_iter().flat_map(Period::into_stream).collect()
}

fn profile_of(updates: &[Update]) -> Profile {
    ProfileBuilder::of(Rules::default(), &header(), updates)
}

/// Time and counts by what the rules make of each wait.
fn totals(updates: &[Update]) -> BTreeMap<(&'static str, Verdict), (Duration, u64)> {
    let (mut totals, mut classifier) =
        (BTreeMap::<_, (Duration, u64)>::new(), Classifier::default());
    let mut add = |reason: Reason, verdict, time, count| {
        let sum = totals.entry((reason.name(), verdict)).or_default();
        *sum = (sum.0 + time, sum.1 + count);
    };
    for update in updates {
        match update {
            Update::Wait(wait) => {
                let parts = classifier.parts(wait).into_iter();
                parts.for_each(|it| add(it.class.reason, it.class.verdict, it.duration, it.count));
            }
            Update::Running(it) => add(Reason::Running, Verdict::Running, it.duration, it.samples),
            _ => {}
        }
    }
    totals
}

/// A wait of a process with a cgroup of its own, at one of four places.
fn wait_of(pid: u32, tid: u32, place: usize, millis: u64, end: u64) -> Wait {
    let (kernel, inner, state) = [
        ("do_nanosleep", "nap", State::Interruptible),
        ("vfs_fsync", "commit", State::Uninterruptible),
        ("futex_wait", "pthread_mutex_lock enter", State::Interruptible),
        ("", "spin", State::Runnable),
    ][place];
    let stack = stack(kernel, &format!("{inner} a b c d e f{} main", tid % 5));
    let (comm, process) = (format!("worker-{tid}").as_str().into(), "app".into());
    let thread = Arc::new(Thread { pid: Pid(pid), tid: Tid(tid), comm, process });
    let cgroup = Cgroup { id: CgroupId(pid.into()), path: format!("/jobs/{pid}").as_str().into() };
    Wait { state, cgroup: cgroup.into(), time: at(end), ..wait(&thread, &stack, millis) }
}

fn exit_of(wait: &Wait) -> Update {
    Update::Life(Life {
        time: wait.time,
        pid: wait.thread.pid,
        tid: wait.thread.tid,
        event: LifeEvent::Exited,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..crate::testing::seeded() })]

    #[test]
    fn summaries_of_summaries_keep_every_total_within_their_limit(
        limit in 40..400usize,
        waits in prop::collection::vec((1..60u32, 0..8u32, 0..4usize, 1..900u64, 0..5u8), 0..600),
    ) {
        let (mut updates, mut last) = (Vec::new(), None);
        for (at, (process, thread, place, millis, kind)) in (1..).zip(waits) {
            let mut wait = wait_of(process * 8, process * 8 + thread, place, millis, at * 1000);
            wait.runqueue = wait.duration / 10;
            let mut period = period(at * 1000 - 1000, at * 1000, Vec::new());
            let Wait { thread, cgroup, stack, time, duration, .. } = wait.clone();
            period.updates.push(match kind {
                0 => Update::Running(Running { thread, cgroup, stack, time, cpu: 0, duration, samples: 3 }),
                1 => Update::Wait(piece(Wait { open: true, count: 0, ..wait.clone() })),
                _ => Update::Wait(Wait { waker: last.as_ref().and_then(|it| after(it, 1)), ..wait.clone() }),
            });
            period.updates.extend((kind == 4).then(|| exit_of(&wait)));
            updates.push(period);
            last = Some(wait);
        }
        let parts = updates.chunks(200).flat_map(|part| summarize(stream(part.to_vec()), limit));
        let (summary, updates) = (summarize(parts, limit), stream(updates.clone()));
        prop_assert_eq!(totals(&summary), totals(&updates));
        prop_assert_eq!(profile_of(&summary).recording.length, profile_of(&updates).recording.length);
        let rows = summary.iter().filter(|it| matches!(it, Update::Wait(_) | Update::Running(_)));
        // Four places, in six classes of length, cannot be folded further.
        prop_assert!(rows.count() <= limit + 4 * 6);
    }
}

#[test]
fn the_culprit_keeps_all_its_detail_among_thousands_that_come_and_go() {
    let holder = Wait { time: at(9000), ..wait_of(1, 2, 1, 8000, 9000) };
    let victim = Wait { waker: after(&holder, 8000), ..wait_of(1, 3, 2, 8000, 9000) };
    let mut crowd = period(0, 10_000, vec![holder.clone(), victim]);
    for id in 100..3000 {
        let brief = wait_of(id, id, 0, 5, 9500);
        crowd.updates.extend([exit_of(&brief), Update::Wait(brief)]);
    }
    crowd.updates.push(exit_of(&holder));
    let summary = summarize(crowd.into_stream(), 100);
    assert!(summary.iter().filter_map(Update::wait).count() <= 100);
    let profile = profile_of(&summary);
    let graph = Graph::new(&profile);
    let [crate::analysis::Finding::Stall(stall)] = &findings(&profile, &graph)[..] else {
        panic!()
    };
    let chain: Vec<_> =
        stall.root().chain.iter().map(|it| graph.nodes[it.node].entries[0]).collect();
    assert_eq!(chain.iter().map(|it| it.thread.tid).collect::<Vec<_>>(), [Tid(3), Tid(2)]);
    assert_eq!(chain[1].stack, holder.stack);
}

#[test]
fn little_waits_for_a_cpu_of_many_threads_that_are_gone_are_no_finding() {
    let mut crowd = period(0, 10_000, Vec::new());
    for tid in 100..2100 {
        let brief = Wait { runqueue: Duration::from_millis(2), ..wait_of(1, tid, 0, 200, 9500) };
        crowd.updates.extend([exit_of(&brief), Update::Wait(brief)]);
    }
    let profile = profile_of(&summarize(crowd.into_stream(), 8000));
    assert!(profile.entries.iter().any(|entry| entry.thread.is_stand_in()));
    assert!(findings(&profile, &Graph::new(&profile)).is_empty());
}

#[test]
fn the_pieces_of_a_wait_in_two_summaries_go_to_the_waker_that_ends_it() {
    let whole =
        Wait { waker: Some(Waker::Interrupt(Interrupt::Disk)), ..wait_of(1, 1, 1, 5000, 7000) };
    let part = |millis, end: u64| {
        let longest = Duration::from_millis(end - 2000);
        piece(Wait {
            duration: Duration::from_millis(millis),
            longest,
            time: at(end),
            ..whole.clone()
        })
    };
    let first =
        period(0, 4000, vec![Wait { open: true, count: 0, waker: None, ..part(2000, 4000) }]);
    let halves = [first, period(4000, 8000, vec![part(3000, 7000)])];
    let both = summarize(halves.into_iter().flat_map(|half| summarize(half.into_stream(), 10)), 10);
    let [entry] = &profile_of(&both).entries[..] else { panic!("{both:#?}") };
    assert_eq!(
        (entry.stats.time, &entry.waker, entry.still_waiting),
        (whole.duration, &whole.waker, false)
    );
}

#[test]
fn an_outage_of_seconds_is_still_seen_in_the_summary_of_hours() {
    let service = Endpoint::Inet { address: ([0; 4], 80).into(), network: 0 };
    let span = Duration::from_secs(3);
    let hours = |outage: std::ops::Range<u64>| {
        let surveys = (0..3000).map(|at| {
            let mut survey = Survey { span, looks: 10, ..Survey::default() };
            if outage.contains(&at) {
                let (sight, pid, process, at) =
                    (Sight::Unanswered, Pid(1), "app".into(), service.clone());
                survey.sightings.push(Sighting {
                    sight,
                    pid,
                    process,
                    at,
                    time: span * 4,
                    oldest: span,
                });
                survey.backlogs.push((service.clone(), span));
            }
            Update::Survey(survey.into())
        });
        profile_of(&summarize(
            summarize(surveys.chain(period(0, 9_000_000, vec![]).into_stream()), 10),
            10,
        ))
    };
    let profile = hours(500..503);
    assert_eq!(
        (suspects(&profile.evidence).len(), profile.evidence.span_of(&service)),
        (1, span * 3)
    );
    assert!(suspects(&hours(500..501).evidence).is_empty());
}

#[test]
fn goroutines_keep_their_time() {
    let Wait { cgroup, stack, .. } = waits(&thread(1, "app"), &stack("", "receive serve"), 1);
    let census = |mean| {
        let kind = Thread::of_tasks(Pid(1), "app".into(), "serve".into()).into();
        let (stack, state, oldest) = (stack.clone(), TaskState::Parked, Duration::ZERO);
        let crowds =
            vec![Crowd { kind, stack, state, object: None, mean, first: 0, last: 0, oldest }];
        let (span, spacing) = (Duration::from_secs(3), Duration::from_secs(1));
        Update::Census(
            Census { pid: Pid(1), cgroup: cgroup.clone(), span, spacing, is_settled: true, crowds }
                .into(),
        )
    };
    let summary = summarize([census(2000), census(5000)], 10);
    let [Update::Census(sum)] = &summary[..] else { panic!("{summary:#?}") };
    assert_eq!((sum.span.as_secs(), sum.spacing.as_secs(), sum.crowds[0].mean), (6, 1, 3500));
}

/// 27 minutes in segments of one period, with 20 new processes in each and a stall in the 20th.
fn summarized_history() -> (tempfile::TempDir, Past) {
    let (directory, rules) = (tempfile::tempdir().unwrap(), Rules::default());
    let limits = Limits { segment_length: Duration::from_millis(SEGMENT), ..Limits::default() };
    let mut store = Store::open(directory.path()).unwrap();
    for at in 0..54 {
        let (start, first) = (at * SEGMENT, 100 + 20 * at as u32);
        let mut period = period(start, start + SEGMENT, Vec::new());
        for id in first..first + 20 {
            let brief = wait_of(id, id, 0, 50, start + 15_000);
            period.updates.extend([exit_of(&brief), Update::Wait(brief)]);
        }
        period
            .updates
            .extend((at == 20).then(|| Update::Wait(wait_of(1, 1, 1, 9000, start + 20_000))));
        store.append(&header(), &period).unwrap();
        store.maintain(&limits, &rules, period.drain.end_wall, false);
    }
    Maker::new(directory.path()).catch_up(&rules, drop);
    assert!(
        list(directory.path()).iter().any(|it| it.segments == 16 && it.content == Content::Chart)
    );
    let past =
        Past { directory: directory.path().to_owned(), range: wall(10_000)..wall(53 * SEGMENT) };
    (directory, past)
}

fn assert_has_the_totals_of_the_segments(past: &Past) {
    let read = |detail| past.profile(Rules::default(), detail, |window| window).unwrap();
    let (full, summary) = (read(Detail::FULL), read(SUMMARY));
    assert_eq!([&full, &summary].map(|it| it.recording.summarized), [false, true]);
    assert!(summary.entries.len() <= SUMMARY.rows && full.entries.len() > SUMMARY.rows);
    let gist = |it: &Profile| {
        (
            it.totals().time,
            it.totals().count,
            it.totals().stall,
            it.recording.length,
            it.recording.start,
        )
    };
    assert_eq!(gist(&summary), gist(&full));
}

fn remove_segments(state: &Path, count: usize) {
    for segment in &files::list(state).unwrap()[..count] {
        std::fs::remove_file(segment.path(state)).unwrap();
    }
}

#[test]
fn a_summary_is_read_in_place_of_its_segments_unless_it_is_damaged_or_they_are_gone() {
    let (directory, past) = summarized_history();
    let state = directory.path();
    assert_has_the_totals_of_the_segments(&past);

    let before = past.profile(Rules::default(), SUMMARY, |window| window).unwrap().totals();
    let inside = files::list(state).unwrap()[20].path(state);
    let whole = std::fs::read(&inside).unwrap();
    std::fs::write(&inside, "unread").unwrap();
    assert_eq!(past.profile(Rules::default(), SUMMARY, |window| window).unwrap().totals(), before);
    std::fs::write(&inside, whole).unwrap();

    let last =
        list(state).into_iter().rfind(|it| it.content == Content::Profile).unwrap().path(state);
    let mut bytes = std::fs::read(&last).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(last, bytes).unwrap();
    assert_has_the_totals_of_the_segments(&past);

    let (count, mut size) = (list(state).len(), 0);
    remove_segments(state, 21);
    assert_has_the_totals_of_the_segments(&past);
    Maker::new(state).catch_up(&Rules::default(), |now| size = now);
    assert!(list(state).len() < count);
    assert_eq!(size, list(state).iter().map(|it| it.size).sum::<u64>());
}

#[test]
fn a_chart_has_a_stall_where_it_was_to_within_a_slot() {
    let (directory, _) = summarized_history();
    let is_chart = |it: &super::Summary| it.content == Content::Chart;
    let charts = list(directory.path()).into_iter().filter(is_chart);
    let slots: Vec<_> =
        charts.flat_map(|it| periods(it.read(directory.path()).unwrap().1.into_iter())).collect();
    assert!(
        slots.iter().all(|slot| slot.length().abs_diff(Duration::from_secs(15)).as_millis() < 2)
    );
    let stalled = slots.iter().filter(|slot| slot.waits().next().is_some());
    let stalled = stalled.map(|it| {
        let time: Duration = it.waits().map(|wait| wait.duration).sum();
        [it.drain.start.since(at(0)), time].map(|it| it.as_secs_f64().round() as u64)
    });
    assert_eq!(stalled.collect::<Vec<_>>(), [[600, 4], [615, 5]]);
}

#[test]
fn a_chart_of_many_programs_keeps_all_their_time_and_the_worst_ones_process() {
    let waits = (1..=1000).map(|id| wait_of(id, id, 1, if id == 500 { 900 } else { 10 }, 950));
    let mut charter = Charter::new(Rules::default(), &header(), Duration::from_secs(32));
    charter.add(&period(0, 1000, waits.collect()), false);
    let slots: Vec<_> = periods(charter.finish().into_iter()).collect();
    let millis = |is_counted: fn(&Wait) -> bool| {
        let waits = slots.iter().flat_map(Period::waits).filter(|wait| is_counted(wait));
        waits.map(|wait| wait.duration).sum::<Duration>().as_millis()
    };
    assert_eq!([millis(|_| true), millis(|it| it.thread.pid == Pid(500))], [10_890, 900]);
}

#[test]
fn a_run_is_charted_over_all_of_its_time() {
    let naps = |number: u64| {
        let sum = waits(&thread(1, "app"), &stack("do_nanosleep", "nap main"), 2700);
        let sum =
            Wait { time: at(number * 3000 + 1500), runqueue: Duration::from_millis(10), ..sum };
        period(number * 3000, number * 3000 + 3000, vec![sum])
    };
    let directory = closed(&(0..32).map(naps).collect::<Vec<_>>());
    let mut window = Past { directory: directory.path().to_owned(), range: wall(0)..wall(96_000) }
        .open()
        .unwrap();
    let mut charter = Charter::new(Rules::default(), &header(), Duration::from_secs(96));
    while let Some((period, is_run)) = window.next_period() {
        charter.add(&period, is_run);
    }
    let stalled = |slot: Period| slot.waits().map(|wait| wait.duration.as_secs_f64()).sum::<f64>();
    let millis = periods(charter.finish().into_iter()).map(|slot| (stalled(slot) * 1e3).round());
    assert_eq!(millis.collect::<Vec<_>>(), [10.0; 32]);
}

#[test]
fn a_process_that_is_asked_for_is_folded_last_and_folding_is_no_change() {
    let crowd = period(0, 10_000, (1..400).map(|id| wait_of(id, id, 1, 2000, 9000)).collect());
    let filter = Filter { pids: vec![IdList(vec![7])], ..Filter::default() };
    let mut summarizer = Summarizer::new(Rules::default(), 10).focused_on(Some(&filter));
    crowd.clone().into_stream().for_each(|update| summarizer.add(update));
    let mut focused = profile_of(&summarizer.finish());
    focused.filter(&filter);
    assert_eq!(focused.totals().time, Duration::from_secs(2));

    for filter in [filter, Filter::default()] {
        let mut full = profile_of(&stream(vec![crowd.clone()]));
        full.baseline = Some(profile_of(&summarize(crowd.clone().into_stream(), 10)).into());
        full.filter(&filter);
        assert!(crate::render::diff::changes(&full).unwrap().items.is_empty());
    }
}
