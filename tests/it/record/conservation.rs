//! Every nanosecond and every wait is counted once.

use super::{TOLERANCE, assert_lives_conserved, assert_measured, length, ready};
use crate::support::assert_within;
use crate::support::offcpud::{Recorder, record};
use crate::support::workload::{Measured, workload};
use std::thread::sleep;
use std::time::{Duration, Instant};

#[test]
fn threads_that_are_born_block_are_preempted_and_exit_keep_their_time() {
    assert_mix_conserved(&[]);
}

#[test]
fn threads_keep_their_time_when_stacks_are_captured_at_switch_out() {
    assert_mix_conserved(&["--hook", "switch-out"]);
}

#[test]
fn threads_keep_their_time_when_most_waits_are_direct() {
    assert_mix_conserved(&["--off-cpu-thresh", "1"]);
}

#[track_caller]
fn assert_mix_conserved(flags: &[&str]) {
    let recording = record(flags, &workload("record/mix"));
    assert_lives_conserved(&recording, &recording.stdout, 6);
}

#[test]
fn waits_on_either_side_of_the_threshold_count_once_across_drains() {
    let flags = ["--off-cpu-thresh", "10", "--drain-interval", "100ms"];
    let recording = record(&flags, workload("record/ramp").args(["150", "9000", "10500"]));
    assert_measured(&recording, "climb", 150);
}

#[test]
fn a_wait_that_spans_several_drains_counts_once() {
    let flags = ["--drain-interval", "100ms"];
    // The first two are under the threshold, and the last two over it.
    let recording = record(&flags, workload("record/ramp").args(["4", "250000", "850000"]));
    assert_measured(&recording, "climb", 4);
}

#[test]
fn a_thread_that_is_moved_to_another_cpu_in_its_sleep_keeps_its_waits() {
    let recording = record(&[], &workload("record/migrant"));
    let measured = Measured::labelled(&recording.stdout, "migrant");
    let (time, count) = recording.tally(&["--grep", "^travel$"]);
    assert_within(super::tolerance_of_short_waits(), time, measured.waited, "all sleeps");
    assert!((50..=measured.switches).contains(&count), "{count} waits, {measured:?}");

    let report = recording.json(&["--by", "thread", "--grep", "^travel$"]);
    let longest = Duration::from_secs_f64(report["rows"][0]["longest_seconds"].as_f64().unwrap());
    let bound = Measured::labelled(&recording.stdout, "longest").waited.mul_f64(1.1);
    assert!(longest <= bound, "a wait of {longest:?}, where none was over {bound:?}");
}

#[test]
fn waits_open_at_the_start_and_at_the_stop_are_cut_to_the_recording() {
    let mut edges = ready("record/edges", &[]);
    let launched = Instant::now();
    let recorder = Recorder::attach(&edges, &["--drain-interval", "700ms"]);
    let pause = || {
        let start = Instant::now();
        sleep(Duration::from_secs(1));
        start.elapsed().mul_f64(1.0 - TOLERANCE / 100.0)
    };
    let first_half = pause();
    edges.go();
    edges.await_stdout("changed");
    let second_half = pause();
    let recording = recorder.stop();
    let at_most = launched.elapsed();

    let (folded, whole) = (recording.folded(), length(&recording));
    assert!((first_half + second_half..at_most).contains(&whole), "it lasted {whole:?}");
    let time = |thread, frame| folded.thread(thread).under(frame).total();
    assert_within(TOLERANCE, time("throughout", "rest"), whole, &folded.to_string());
    assert_within(TOLERANCE, folded.thread("woken").total(), whole, &folded.to_string());
    for (thread, frame, own, other) in [
        ("woken", "doze", first_half, second_half),
        ("woken", "rest", second_half, first_half),
        ("born", "rest", second_half, first_half),
    ] {
        let bounds = own..=whole - other;
        assert!(bounds.contains(&time(thread, frame)), "{thread} {frame} {bounds:?}\n{folded}");
    }
    let asleep = folded.thread("throughout");
    assert!(asleep.heaviest().kernel().iter().any(|frame| frame.contains("sys_p")), "{asleep}");
    assert_eq!(recording.tally(&["--comm", "throughout"]).1, 1);
}
