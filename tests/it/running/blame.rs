//! Findings whose cause is code that runs.

use crate::analysis::assert_first_finding;
use crate::support::offcpud::{Recorder, record};
use crate::support::process::Process;
use crate::support::repository;
use crate::support::workload::workload;
use serde_json::Value;
use std::process::Command;

#[test]
fn a_holder_that_computes_is_told_from_one_that_sleeps() {
    let busy = record(&[], workload("busy_holder").arg("compute"));
    let told = ["[lock]", "woken by", "holder/", "% running", "runs in", "rebuild_index"];
    assert_first_finding(&busy, &told);
    let report = busy.json(&["--comm", "waiter", "--reason", "lock"]);
    let (finding, seconds) = (&report["findings"][0], |of: &Value| of.as_f64().unwrap());
    // With other load, the holder's wait for a CPU is the next link.
    let time = &finding["busy_wakers"];
    let ready = seconds(&time["running_seconds"]) + seconds(&time["queueing_seconds"]);
    assert!((0.9..1.02).contains(&(ready / seconds(&finding["seconds"]))), "{finding}");
    assert!(seconds(&time["running_seconds"]) > 0.8, "{finding}");

    let report = record(&[], workload("busy_holder").arg("sleep")).report(&[]);
    assert!(report.contains("because holder/") && !report.contains("running"), "{report}");
}

#[test]
fn the_hog_of_the_gil_is_named_among_threads_that_come_and_go() {
    let mut python = Command::new("/usr/bin/python3");
    let python = Process::spawn(python.arg(repository("tests/workloads/scenes.py")).arg("hog"));
    let hog = python.await_stdout("hog ").replace("hog ", "/");
    python.await_stdout("ready");
    let recording = Recorder::attach(&python, &["-d", "2s"]).finish();
    assert_first_finding(&recording, &["[gil]", "held by", &hog, "runs in", "crunch_numbers"]);
    let stacks = recording.report(&["--stacks", "--top", "1"]);
    let running = stacks.split_once("runs most at").expect(&stacks).1;
    assert!(running.contains("crunch_numbers") && running.contains("Thread.run"), "{stacks}");
}

#[test]
fn a_lost_cpu_is_shared_out_by_who_ran() {
    let recording = record(&[], &workload("rivals"));
    let report = recording.json(&["--comm", "victim"]);
    let rivals = report["findings"][0]["rivals"].as_array().unwrap_or_else(|| panic!("{report}"));
    for (name, least) in [("hog", 0.7), ("sprinter", 0.0)] {
        let blamed = rivals.iter().filter(|rival| rival["comm"] == name);
        let blamed: f64 = blamed.map(|rival| rival["seconds"].as_f64().unwrap()).sum();
        let ran = super::folded(&recording, "--on-cpu").thread(name).total().as_secs_f64();
        println!("{name} ran for {ran:.3} s and is blamed for {blamed:.3} s");
        // The victim wanted the CPU whenever either of them had it.
        assert!((least * ran..ran + 0.15).contains(&blamed), "{rivals:?}");
    }
}
