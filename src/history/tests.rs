use super::files::{self, Stage};
use super::{Detail, Limits, NoHistory, Past, Store};
use crate::analysis::samples::{at, piece, stack, thread, wait};
use crate::analysis::{Profile, Rules};
use crate::model::period::Period;
use crate::model::period::tests::{period, wall};
use crate::model::{
    Delivery, Dormant, Header, Interrupt, Running, Stack, State, Update, Wait, Waker,
};
use proptest::prelude::*;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub const PERIOD: u64 = 3000;

pub fn header() -> Header {
    let (hostname, kernel_release, arch, boot_id, command_line, kernel) = Default::default();
    let (start, start_wall, threshold, cpus) = (at(0), wall(0), Duration::from_millis(500), 1);
    Header {
        hostname,
        kernel_release,
        arch,
        boot_id,
        cpus,
        command_line,
        start,
        start_wall,
        threshold,
        kernel,
    }
}

/// One wait of a thread, between two times in milliseconds.
struct Stretch {
    tid: u32,
    stack: Arc<Stack>,
    state: State,
    from: u64,
    to: u64,
}

fn sleeps(tid: u32, site: &str, from: u64, to: u64, each: u64) -> Vec<Stretch> {
    let (stack, state) = (stack("do_nanosleep", site), State::Interruptible);
    let sleep = |from| Stretch { tid, stack: stack.clone(), state, from, to: to.min(from + each) };
    (from..to).step_by(each as usize).map(sleep).collect()
}

fn stall(tid: u32, from: u64, to: u64) -> Stretch {
    Stretch { tid, stack: stack("vfs_fsync", "commit"), state: State::Uninterruptible, from, to }
}

/// The periods in which capture would deliver these waits.
fn periods(stretches: &[Stretch], count: u64) -> Vec<Period> {
    let part = |stretch: &Stretch, start: u64, end: u64| {
        let (from, to, open) = (stretch.from.max(start), stretch.to.min(end), stretch.to > end);
        let wait = (from < to).then(|| Wait {
            state: stretch.state,
            delivery: Delivery::Direct,
            time: at(to),
            count: (!open).into(),
            longest: Duration::from_millis(to - stretch.from),
            open,
            waker: (!open).then_some(Waker::Interrupt(Interrupt::Timer)),
            ..wait(&thread(stretch.tid, "app"), &stretch.stack, to - from)
        })?;
        Some(if open || from > stretch.from { piece(wait) } else { wait })
    };
    let one = |start| {
        let waits = stretches.iter().filter_map(|stretch| part(stretch, start, start + PERIOD));
        period(start, start + PERIOD, waits.collect())
    };
    (0..count).map(|index| one(index * PERIOD)).collect()
}

/// Returns the store with its last segment open.
fn write(directory: &Path, periods: &[Period], limits: &Limits) -> Store {
    let (mut store, rules) = (Store::open(directory).unwrap(), Rules::default());
    store.close_all(&rules);
    for period in periods {
        store.append(&header(), period).unwrap();
        store.maintain(limits, &rules, period.drain.end_wall, false);
    }
    store
}

pub fn closed(periods: &[Period]) -> tempfile::TempDir {
    let (directory, limits) = (tempfile::tempdir().unwrap(), Limits::default());
    write(directory.path(), periods, &limits).maintain(&limits, &Rules::default(), wall(0), true);
    directory
}

pub fn profile(directory: &Path, from: u64, to: u64) -> Profile {
    let past = Past { directory: directory.to_owned(), range: wall(from)..wall(to) };
    past.profile(Rules::default(), Detail::FULL, |window| window).unwrap()
}

/// Milliseconds and waits under the innermost user frame `site`.
fn under(profile: &Profile, site: &str) -> (u128, u64) {
    let there = || profile.entries.iter().filter(|e| &*e.stack.user[0].symbols[0].name == site);
    let time: Duration = there().map(|entry| entry.stats.time).sum();
    ((time.as_micros() + 500) / 1000, there().map(|entry| entry.stats.count).sum())
}

fn sizes(directory: &Path) -> Vec<u64> {
    files::list(directory).unwrap().iter().map(|segment| segment.size).collect()
}

fn incident() -> Vec<Period> {
    let mut stretches = sleeps(1, "before", 0, 30_000, 1000);
    stretches.extend(sleeps(1, "after", 30_000, 60_000, 1000));
    stretches.extend([stall(2, 10_500, 50_500), stall(3, 20_000, 20_700)]);
    periods(&stretches, 20)
}

fn assert_holds_the_incident(directory: &Path) {
    let all = profile(directory, 0, 60_000);
    assert_eq!(all.recording.length, Duration::from_secs(60));
    let sites = ["before", "after", "commit"];
    assert_eq!(sites.map(|site| under(&all, site)), [(30_000, 30), (30_000, 30), (40_700, 2)]);
    let early = profile(directory, 10_000, 20_100);
    assert_eq!(sites.map(|site| under(&early, site).0), [10_100, 0, 9600 + 100]);
    let stalls = all.entries.iter().filter(|entry| entry.state == State::Uninterruptible);
    let moments: Vec<_> = stalls.flat_map(|e| &e.timeline).map(|m| (m.start(), m.end)).collect();
    assert_eq!(moments, [(wall(10_500), wall(50_500)), (wall(20_000), wall(20_700))]);
}

#[test]
fn a_window_is_the_same_before_and_after_compaction() {
    let directory = tempfile::tempdir().unwrap();
    let mut store = write(directory.path(), &incident(), &Limits::default());
    assert_holds_the_incident(directory.path());
    store.maintain(&Limits::default(), &Rules::default(), wall(0), true);
    assert_eq!(files::list(directory.path()).unwrap()[0].stage, Stage::Closed(1_700_000_060_001));
    assert_holds_the_incident(directory.path());
}

/// The incident as the daemon has it: the long stall lies dormant, and a fourth thread runs.
pub fn incident_with_dormant_waits() -> Vec<Period> {
    let (mut periods, mut first_piece) = (incident(), None);
    for period in &mut periods {
        let is_it = |wait: &Wait| wait.thread.tid.0 == 2 && wait.open;
        let open = period.waits().find(|wait| is_it(wait)).cloned();
        if let (Some(_), Some(piece)) = (&open, &first_piece) {
            period.updates.retain(|update| !update.wait().is_some_and(is_it));
            period.dormant = Dormant([Arc::clone(piece)].into());
        }
        first_piece = first_piece.or(open.map(Arc::new));
        let Wait { thread, cgroup, stack, duration, .. } =
            wait(&thread(4, "app"), &stack("", "work"), 300);
        let time = period.drain.end;
        period.updates.push(Update::Running(Running {
            thread,
            cgroup,
            stack,
            time,
            cpu: 0,
            duration,
            samples: 6,
        }));
    }
    periods
}

fn assert_holds_it_with_running_time(directory: &Path) {
    assert_holds_the_incident(directory);
    let running = |from, to| profile(directory, from, to).aside[0].stats.time.as_millis();
    assert_eq!([running(0, 60_000), running(6000, 13_500)], [6000, 750]);
}

#[test]
fn dormant_waits_and_running_time_are_the_same_in_open_and_closed_segments() {
    for seconds in [120, 9] {
        let directory = tempfile::tempdir().unwrap();
        let limits = Limits { segment_length: Duration::from_secs(seconds), ..Limits::default() };
        let mut store = write(directory.path(), &incident_with_dormant_waits(), &limits);
        assert_holds_it_with_running_time(directory.path());
        store.maintain(&limits, &Rules::default(), wall(0), true);
        assert_holds_it_with_running_time(directory.path());
    }
}

#[test]
fn an_open_segment_of_format_2_still_opens() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/history-2");
    assert_holds_it_with_running_time(&directory);
}

#[test]
fn it_goes_on_after_someone_deletes_its_files_or_its_directory() {
    let parent = tempfile::tempdir().unwrap();
    let (directory, periods) = (parent.path().join("state"), incident());
    let mut store = Store::open(&directory).unwrap();
    let mut add = |period| {
        store.append(&header(), period).unwrap();
        store.maintain(&Limits::default(), &Rules::default(), wall(0), true);
        assert_eq!(sizes(&directory), [store.size()]);
    };
    add(&periods[0]);
    fs::remove_file(files::list(&directory).unwrap()[0].path(&directory)).unwrap();
    add(&periods[1]);
    fs::remove_dir_all(&directory).unwrap();
    add(&periods[2]);
}

#[test]
fn a_report_says_how_much_of_its_window_has_no_history() {
    let (directory, mut periods) = (tempfile::tempdir().unwrap(), incident());
    drop(write(directory.path(), &periods.split_off(10), &Limits::default()));
    drop(write(directory.path(), &periods[..6], &Limits::default()));
    let caveats = crate::render::summary::caveats(&profile(directory.path(), 0, 60_000));
    assert_eq!(caveats, ["12.0 s between its start and end is not recorded"]);
}

#[test]
fn history_that_version_1_wrote_still_opens() {
    assert_holds_the_incident(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/history-1"));
}

#[test]
fn a_segment_of_idle_threads_takes_a_few_bytes_for_each() {
    let naps = |tid| sleeps(tid, "pool", tid.into(), 120_000, [1003, 200_000][tid as usize % 2]);
    let stretches: Vec<_> = (1..=100).flat_map(naps).collect();
    let directory = closed(&periods(&stretches, 40));
    let a_day_of_a_thousand = sizes(directory.path()).iter().sum::<u64>() * 10 * 720;
    assert!(a_day_of_a_thousand < 50_000_000, "{a_day_of_a_thousand}");
}

#[test]
fn a_kill_while_closing_counts_each_period_once() {
    let directory = tempfile::tempdir().unwrap();
    drop(write(directory.path(), &incident(), &Limits::default()));
    let open = files::list(directory.path()).unwrap()[0].path(directory.path());
    let original = fs::read(&open).unwrap();
    fs::write(open.with_extension("tmp"), "half a copy").unwrap();
    assert_holds_the_incident(directory.path());
    drop(write(directory.path(), &[], &Limits::default()));
    fs::write(&open, original).unwrap();
    assert_holds_the_incident(directory.path());
    drop(write(directory.path(), &[], &Limits::default()));
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    assert_holds_the_incident(directory.path());
}

#[test]
fn old_segments_go_and_other_files_stay() {
    let directory = tempfile::tempdir().unwrap();
    let others = ["notes.txt", "offcpu.data", "offcpud-v1-1.data", "offcpud-v2-0000000000001.data"];
    others.iter().for_each(|name| fs::write(directory.path().join(name), "mine").unwrap());
    let limits = Limits { max_age: Duration::from_secs(24), ..Limits::default() };
    write(directory.path(), &incident(), &limits);
    assert_eq!(profile(directory.path(), 0, 60_000).recording.start, wall(30_000));
    assert!(others.iter().all(|name| directory.path().join(name).exists()));
}

#[test]
fn history_stays_within_its_size_and_keeps_the_newest() {
    let directory = tempfile::tempdir().unwrap();
    let limits = Limits { max_size: 5000, ..Limits::default() };
    let store = write(directory.path(), &incident(), &limits);
    let size: u64 = sizes(directory.path()).iter().sum();
    assert!(size <= 5000 && size == store.size(), "{size}");
    let kept = profile(directory.path(), 0, 60_000).recording;
    assert!(kept.start > wall(0) && kept.end == wall(60_000));
}

#[test]
fn a_window_spans_a_reboot() {
    let before = periods(&[stall(1, 1000, 2000)], 1);
    let mut after = periods(&[stall(1, 500, 700)], 1);
    after[0].drain.end_wall = wall(63_000);
    let directory = closed(&before);
    write(directory.path(), &after, &Limits::default());
    let both = profile(directory.path(), 0, 99_000);
    let ends: Vec<_> = both.entries[0].timeline.iter().map(|moment| moment.end).collect();
    assert_eq!(ends, [wall(2000), wall(60_700)]);
    assert_eq!(both.recording.length, Duration::from_secs(6));
}

#[test]
fn a_damaged_segment_costs_only_its_own_time() {
    let directory = tempfile::tempdir().unwrap();
    let limits = Limits { segment_length: Duration::from_secs(30), ..Limits::default() };
    write(directory.path(), &incident(), &limits);
    fs::write(files::list(directory.path()).unwrap()[0].path(directory.path()), "junk").unwrap();
    assert_eq!(under(&profile(directory.path(), 0, 60_000), "after"), (30_000, 30));
}

#[test]
fn a_window_without_history_says_where_history_begins() {
    let directory = closed(&incident());
    let past = Past { directory: directory.path().to_owned(), range: wall(70_000)..wall(80_000) };
    let error = past.open().err().unwrap();
    assert!(
        error.is::<NoHistory>() && error.to_string().contains("it begins 2023-11-1"),
        "{error}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

    #[test]
    fn compaction_keeps_every_nanosecond_and_wait_at_its_site(
        phases in prop::collection::vec((0..3usize, 1..15_000u64, 100..9000u64, 0..2000u64), 1..8),
    ) {
        let (sites, mut stretches, mut now) = (["a", "b", "commit"], Vec::new(), 0);
        for (site, length, each, pause) in phases {
            match sites[site] {
                "commit" => stretches.push(stall(1, now, now + length)),
                site => stretches.extend(sleeps(1, site, now, now + length, each)),
            }
            now += length + pause;
        }
        let directory = closed(&periods(&stretches, now / PERIOD + 1));
        let all = profile(directory.path(), 0, now + PERIOD);
        for site in sites {
            let there = || stretches.iter().filter(|s| &*s.stack.user[0].symbols[0].name == site);
            let time: u64 = there().map(|stretch| stretch.to - stretch.from).sum();
            prop_assert_eq!(under(&all, site), (time.into(), there().count() as u64));
        }
    }
}
