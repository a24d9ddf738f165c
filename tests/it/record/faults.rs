//! Time stays conserved when the targets, or the recorder's own circumstances, are unruly.

use super::{TOLERANCE, assert_lives_conserved, assert_measured, length, ready};
use crate::support::assert_within;
use crate::support::cgroup::Cgroup;
use crate::support::guest::is_inside;
use crate::support::offcpud::{Recorder, Recording, record};
use crate::support::process::{Process, in_pid_namespace};
use crate::support::workload::{Measured, workload};
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Asserts that the lives of a storm have, together, the time that they measured.
#[track_caller]
fn assert_storm_conserved(recording: &Recording, stdout: &str) {
    let tolerance = super::tolerance_of_short_waits();
    let (all, rows) = (Measured::all(stdout), recording.threads());
    let measured = |keep: &dyn Fn(&str) -> bool| -> Duration {
        all.iter().filter(|each| keep(&each.label)).map(|each| each.waited).sum()
    };
    let tids: BTreeSet<_> = all.iter().map(|each| each.tid).collect();
    let rows: Vec<_> = rows.iter().filter(|row| tids.contains(&row.tid)).collect();
    assert_eq!(rows.iter().map(|row| row.tid).collect::<BTreeSet<_>>(), tids);
    let least = measured(&|label| !label.contains(' ')).mul_f64(1.0 - tolerance / 100.0);
    let most = measured(&|label| label.ends_with("at most")).mul_f64(1.0 + tolerance / 100.0);
    let time: Duration = rows.iter().map(|row| row.time()).sum();
    assert!((least..=most).contains(&time), "{time:?} is outside {least:?} to {most:?}");
    for name in ["even", "odd"] {
        let (named, _) = recording.tally(&["--comm", name]);
        let least = measured(&|label| label.strip_prefix("nap of ") == Some(name));
        let bounds = least.mul_f64(1.0 - tolerance / 100.0)
            ..=measured(&|label| label == name).mul_f64(1.0 + tolerance / 100.0);
        assert!(bounds.contains(&named), "{name}: {named:?} is outside {bounds:?}");
    }
}

fn assert_weathers(kind: &str) {
    let lives = if is_inside() { 100 } else { 1000 };
    let mut storm = ready("record/storm", &[kind, &lives.to_string()]);
    let recorder = Recorder::attach(&storm, &["--drain-interval", "200ms"]);
    let memory = [1, 2, 3, 4].map(|wave| {
        storm.go();
        storm.await_stdout(&format!("wave {wave}"));
        recorder.process.mebibytes("RssAnon")
    });
    assert_storm_conserved(&recorder.stop(), &storm.stdout());
    // Keeping only a stack copy or an address space for each life would take more.
    assert!(memory[3] - memory[1] < 8.0, "the recorder's MiB after each wave: {memory:?}");
}

#[test]
fn a_fork_storm_keeps_its_time_in_bounded_memory() {
    assert_weathers("forks");
}

#[test]
fn thread_churn_keeps_its_time_in_bounded_memory() {
    assert_weathers("threads");
}

#[test]
fn processes_that_share_a_pid_one_after_another_each_keep_their_time() {
    let mut recorder = Recorder::launch(|mut record| {
        record.arg("--").arg(workload("record/storm").get_program()).args(["one-pid", "60"]);
        in_pid_namespace(&record)
    });
    recorder.process.go();
    let recording = recorder.finish();
    assert_storm_conserved(&recording, &recording.stdout);
}

#[test]
fn an_exec_from_a_thread_that_is_not_the_leader_ends_the_leaders_wait_and_loses_none() {
    let recording = record(&["--drain-interval", "100ms"], &workload("record/usurper"));
    let [before, after, lead] = ["before_exec", "after_exec", "lead at most"]
        .map(|label| Measured::labelled(&recording.stdout, label));
    assert_ne!(before.tid, after.tid);
    for sleep in [&before, &after] {
        assert_measured(&recording, &sleep.label, 1);
        let filters = ["--tid", &sleep.tid.to_string(), "--grep", &sleep.label];
        let (time, tolerance) = (recording.tally(&filters).0, super::tolerance_of_short_waits());
        assert_within(tolerance, time, sleep.waited, "under its id");
    }
    let led = recording.folded().under("lead").total();
    assert!((before.waited / 2..=lead.waited).contains(&led), "{led:?}\n{}", recording.folded());
}

#[test]
fn a_sleeper_keeps_its_time_while_its_cgroups_change_and_are_removed() {
    let (top, outside, crowd) = (Cgroup::v2(), Cgroup::v2(), ready("record/crowd", &["0"]));
    let (first, second) = (top.child("first"), top.child("second"));
    let paths = [first.path.clone(), second.path.clone()];
    // Something has to stay, or the recording would end with the last move.
    let keeper = ready("record/crowd", &["0"]);
    top.set("cgroup.procs", &keeper.pid().to_string());
    let move_to = |cgroup: &Cgroup| cgroup.set("cgroup.procs", &crowd.pid().to_string());
    let pause = Duration::from_secs(1);

    move_to(&first);
    let recorder = Recorder::start(&["-G", top.argument(), "--drain-interval", "100ms"]);
    let began = Instant::now();
    sleep(pause);
    move_to(&second);
    drop(first);
    sleep(pause);
    let inside = began.elapsed();
    move_to(&outside);
    drop(second);
    sleep(pause);
    let recording = recorder.stop();

    let pid = crowd.pid().to_string();
    let (time, count) = recording.tally(&["--pid", &pid]);
    let slack = 1.0 - TOLERANCE / 100.0;
    let bounds = inside.mul_f64(slack)..=length(&recording) - pause.mul_f64(slack);
    assert!(bounds.contains(&time) && count == 1, "{count} waits of {time:?}, not {bounds:?}");
    let under = |path: &String| recording.tally(&["--pid", &pid, "--cgroup", path]).0;
    assert_within(0.01, paths.iter().map(under).sum(), time, "under the removed cgroups' paths");
}

#[test]
fn only_moves_across_the_scopes_edge_cut_a_wait_and_a_second_one_is_reported() {
    let (top, outside) = (Cgroup::v2(), Cgroup::v2());
    let [inner, yonder] = [&top, &outside].map(|parent| parent.child("a"));
    let [comer, leaver, visitor] = [(); 3].map(|()| ready("record/crowd", &["0"]));
    let put = |cgroup: &Cgroup, who: &Process| cgroup.set("cgroup.procs", &who.pid().to_string());
    put(&top, &leaver);
    let began = Instant::now();
    let recorder = Recorder::start(&["-G", top.argument(), "--drain-interval", "1h"]);
    put(&outside, &leaver);
    let left_within = began.elapsed();
    put(&top, &visitor);
    put(&top, &comer);
    let came = Instant::now();
    sleep(Duration::from_secs(1) + left_within);
    put(&inner, &comer);
    put(&yonder, &leaver);
    put(&outside, &visitor);
    let stayed = came.elapsed();
    let recording = recorder.stop();

    let time = |who: &Process| recording.tally(&["--pid", &who.pid().to_string()]).0;
    assert!(time(&comer) >= stayed, "{:?} of {stayed:?}", time(&comer));
    assert!(time(&leaver) <= left_within, "{:?} of {left_within:?}", time(&leaver));
    assert!(recording.stderr.contains("1 thread could not be tracked"));
}

#[test]
fn a_recorder_that_is_stopped_past_its_duration_has_exactly_that_duration() {
    let (edges, mut paths) =
        (ready("record/edges", &[]), ready("record/paths", &["2", "50", "9000"]));
    let pids = format!("{},{}", edges.pid(), paths.pid());
    let duration = Duration::from_secs(if is_inside() { 10 } else { 4 });
    let flags = ["-p", &pids, "-d", &format!("{duration:?}"), "--drain-interval", "200ms"];
    let recorder = Recorder::start(&flags);
    recorder.process.signal(Signal::STOP);
    paths.go();
    sleep(duration + Duration::from_secs(1));
    recorder.process.signal(Signal::CONT);
    let recording = recorder.finish();

    assert_within(0.1, length(&recording), duration, "the recording");
    assert_within(0.1, recording.folded().thread("throughout").total(), duration, "a sleeper");
    assert_lives_conserved(&recording, &paths.stdout(), 2);
}

#[test]
fn two_recorders_at_once_both_have_all_the_time() {
    let mut paths = ready("record/paths", &["4", "100", "5000"]);
    let recorders =
        ["100ms", "3s"].map(|each| Recorder::attach(&paths, &["--drain-interval", each]));
    paths.go();
    paths.await_stdout("done");
    for recorder in recorders {
        let recording = recorder.stop();
        assert_lives_conserved(&recording, &paths.stdout(), 4);
        let folded = recording.folded().thread("explorer");
        assert!(folded.under("leaf").total() > folded.total() / 2, "{folded}");
    }
}
