//! The estimate is right, and its cost is bounded.

use super::{folded, watch};
use crate::support::assert_within;
use crate::support::go::{go_workload, start};
use crate::support::offcpud::Recorder;
use crate::support::workload::Measured;
use std::time::Duration;

#[test]
fn the_shares_of_three_sites_are_those_that_the_goroutines_timed() {
    let (mut target, _) = start(&mut go_workload("timed"));
    let recorder = Recorder::attach(&target, &[]);
    target.go();
    std::thread::sleep(Duration::from_secs(10));
    let measured = Measured::all(&target.finish().succeeded().stdout);
    let folded = folded(&recorder.finish(), &[]);
    let sampled: Vec<_> = measured.iter().map(|site| folded.under(&site.label).total()).collect();
    let (all_measured, all_sampled) =
        (measured.iter().map(|it| it.waited).sum(), sampled.iter().sum());
    assert_eq!(measured.len(), 3);
    for (site, time) in measured.iter().zip(sampled) {
        let (own, found) =
            (site.waited.div_duration_f64(all_measured), time.div_duration_f64(all_sampled));
        println!("{}: timed {own:.3}, sampled {found:.3}", site.label);
        assert!(own > 0.02 && (own - found).abs() < 0.05, "{}: {found} for {own}", site.label);
    }
    assert_within(10.0, all_sampled, all_measured, "all three");
}

#[test]
fn a_stack_that_changes_while_it_is_read_is_never_shown() {
    let (target, _) = start(&mut go_workload("flicker"));
    let folded = folded(&watch(&target, "3s"), &[]);
    let players = folded.filter(|line| line.comm.ends_with("from main.main"));
    assert_within(3.0, players.total(), folded.thread("main.main").total() * 2, "both");
    assert!(players.lines.iter().any(|line| !line.has("[lost]")), "{players}");
    for line in players.lines.iter().filter(|line| !line.has("[lost]")) {
        let is_true = |own, call| !line.has(own) || !line.has(call);
        assert!(line.is_whole() && is_true("main.red", "main.blue"), "{line:?}");
        assert!(
            is_true("main.red", "[chan receive]") && is_true("main.blue", "[chan send]"),
            "{line:?}"
        );
    }
}

#[test]
fn a_huge_crowd_is_counted_from_a_part_and_the_report_says_how_coarsely() {
    let (target, _) = start(go_workload("crowd").arg("100000"));
    let recording = Recorder::attach(&target, &["-d", "3s", "--goroutine-budget", "10"]).finish();
    let folded = folded(&recording, &[]);
    let share = folded.under("main.stand").total().div_duration_f64(folded.total());
    assert!((share - 0.9).abs() < 0.02, "{share}");
    let report = recording.json(&["--goroutines"]);
    let number = folded.total().as_secs_f64() / report["recording"]["seconds"].as_f64().unwrap();
    assert!((70_000.0..110_000.0).contains(&number), "{number}");
    // Reading them all at the usual rate would take many times the budget, on any machine.
    assert!(report["recording"]["goroutine_spacing_seconds"].as_f64().unwrap() > 0.1);
    assert!(report["notes"].to_string().contains("sampled, each about every"));
}

#[test]
fn without_a_budget_nothing_is_read_and_the_report_says_so() {
    let (target, _) = start(&mut go_workload("parked"));
    let recording = Recorder::attach(&target, &["-d", "500ms", "--goroutine-budget", "0"]).finish();
    assert!(folded(&recording, &[]).lines.is_empty());
    assert_eq!(recording.json(&[])["verdict"]["status"], "blind");
}
