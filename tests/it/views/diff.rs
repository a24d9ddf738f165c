//! `offcpud diff`.

use super::{contention, frame, xpath};
use crate::support::offcpud::{Recording, offcpud, record};
use crate::support::process::{run, stdout_of};
use crate::support::workload::{Measured, workload};
use serde_json::Value;

fn diff(before: &Recording, after: &Recording, flags: &[&str]) -> String {
    stdout_of(offcpud(&["diff"]).args([&before.path, &after.path]).args(flags))
}

fn json(before: &Recording, after: &Recording, flags: &[&str]) -> Value {
    serde_json::from_str(&diff(before, after, &[&["--format", "json"], flags].concat())).unwrap()
}

#[test]
fn a_new_lock_wait_grew_and_a_vanished_sleep_shrank() {
    let (before, after) = (record(&[], workload("sleeper").args(["5", "50"])), contention(10, 80));
    let report = json(&before, &after, &["--comm", "waiter", "--grep", "take_lock"]);
    let waited = Measured::labelled(&after.stdout, "waiter").waited.as_secs_f64();
    let expected = waited / report["after"]["seconds"].as_f64().unwrap();
    assert_eq!(report["total"]["before"], 0.0);
    assert!(
        (report["total"]["change"].as_f64().unwrap() / expected - 1.0).abs() < 0.05,
        "{report}"
    );
    assert_eq!(report["reasons"][0]["reason"], "lock");
    assert!(report["stacks"][0]["stack"].as_array().unwrap().contains(&"take_lock".into()));

    let text = diff(&before, &after, &["--idle"]);
    let (grew, shrank) = text.split_once("Grew").unwrap().1.split_once("Shrank").unwrap();
    let has =
        |part: &str, words: [&str; 2]| part.lines().any(|it| words.iter().all(|w| it.contains(w)));
    assert!(has(grew, ["new", "take_lock"]) && has(shrank, ["gone", "inner"]), "{text}");

    let picture = before.path.with_file_name("diff.svg");
    diff(&before, &after, &["--idle", "-o", picture.to_str().unwrap()]);
    let is_red = |name| {
        let fill = xpath(&picture, &format!("{}/*[2]/@fill", frame(name)));
        fill[1..3] > fill[5..7]
    };
    assert!(is_red("waiter") && !is_red("inner"));
}

#[test]
fn rates_match_across_processes_and_lengths_and_idle_time_is_left_out() {
    let (short, long) = (contention(5, 100), contention(15, 100));
    let of = |report: &Value, comm: &str| {
        report["stacks"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["comm"] == comm)
            .cloned()
            .collect::<Vec<_>>()
    };
    let (without, with) = (json(&short, &long, &[]), json(&short, &long, &["--idle"]));
    let is_parked = |stack: &Value| stack["reason"] == "condvar";
    assert!(
        !of(&without, "parked").iter().any(is_parked) && of(&with, "parked").iter().any(is_parked)
    );
    let held = json(&short, &long, &["--idle", "--grep", "hold_lock", "--reason", "sleep"]);
    let [stack] = &of(&held, "holder")[..] else { panic!("not one stack: {held}") };
    for (side, recording) in [("before", &short), ("after", &long)] {
        let slept = recording.tally(&["--grep", "hold_lock", "--reason", "sleep"]).0.as_secs_f64();
        let rate = slept / recording.json(&[])["recording"]["seconds"].as_f64().unwrap();
        assert!((stack[side].as_f64().unwrap() - rate).abs() < 1e-6, "{side}: {stack}");
    }
    assert_eq!(json(&long, &long, &["--idle"])["total"]["change"], 0.0);
}

#[test]
fn a_bad_request_is_explained_and_destroys_nothing() {
    let recording = contention(1, 20);
    let file = recording.path.to_str().unwrap();
    run(&mut offcpud(&["diff", file, "/nonexistent.data"])).failed_saying(&["nonexistent.data"]);
    run(&mut offcpud(&["diff", file, file, "-o", file])).failed_saying(&["overwritten"]);
    let page = recording.path.with_file_name("a.html");
    run(offcpud(&["diff", file, file, "-o"]).arg(&page)).failed_saying(&[".svg"]);
    assert!(!page.exists() && !recording.threads().is_empty());
}
