//! The flags of `offcpud report`.

use super::bottlenecks::scene;
use super::{rows, seconds};
use crate::support::folded::Folded;
use crate::support::offcpud::{offcpud, record};
use crate::support::process::{run, stdout_of, wrapped};
use crate::support::workload::{Workload, workload};
use crate::support::{repository, scratch};
use std::fs;
use std::process::Command;

#[test]
fn every_key_and_filter_gives_the_same_time_in_json_and_folded() {
    let recording = scene("server");
    let both = |flags: &[&str]| {
        let report = recording.json(flags);
        let folded = Folded::parse(&recording.report(&[&["--format", "folded"], flags].concat()));
        let total = seconds(&report["totals"]);
        assert!((rows(&report).iter().map(seconds).sum::<f64>() - total).abs() < 1e-6, "{flags:?}");
        assert!((folded.total().as_secs_f64() - total).abs() < 1e-6, "{flags:?}");
        total
    };
    let (all, folded) = (both(&[]), recording.folded());
    for key in ["reason", "thread", "process", "cgroup", "stack", "waker", "object"] {
        assert_eq!(both(&["--by", key, "--wakers"]), all);
        let first = rows(&recording.json(&["--by", key]))[0]["key"].as_str().unwrap().to_owned();
        let text = recording.report(&["--by", key]);
        assert!(text.contains(first.rsplit(';').next().unwrap()), "{first} is not in\n{text}");
    }
    let close = |a: f64, b: std::time::Duration| (a - b.as_secs_f64()).abs() < 1e-3 && a > 0.0;
    assert!(close(both(&["--comm", "client"]), folded.thread("client").total()));
    assert!(close(both(&["--grep", "slow_q.*y"]), folded.under("slow_query").total()));
    assert_eq!(both(&["--pid", &recording.threads()[0].pid.to_string(), "--cgroup", "/"]), all);
    assert_eq!(both(&["--pid", "1"]) + both(&["--cgroup", "/elsewhere"]), 0.0);

    let by_reason = recording.json(&["--by", "reason"]);
    let network = rows(&by_reason).iter().find(|row| row["key"] == "network").unwrap();
    assert_eq!(both(&["--reason", "network"]), seconds(network));
    let idle = by_reason["totals"]["idle_seconds"].as_f64().unwrap();
    assert!(idle > all / 2.0 && (both(&["--no-idle"]) + idle - all).abs() < 1e-6);
    assert!(!recording.report(&[]).contains("next_job"));
    assert!(recording.report(&["--idle"]).contains("next_job"));

    let woken = Folded::parse(&recording.report(&["--format", "folded", "--wakers"]));
    let line = woken.thread("client").heaviest().frames.join(";");
    let (own, waker) = line.split_once(";--;").unwrap();
    assert!(own.contains("call_backend") && waker.contains(";serve;"), "{line}");
    assert!(waker.ends_with(";backend"), "{line}");
}

#[test]
fn added_rules_change_the_verdict_and_the_report_says_which_frame_decided() {
    let (recording, directory) = (record(&[], workload("sleeper").args(["5", "50"])), scratch());
    let file = directory.path().join("rules.toml");
    let flags = ["--rules", file.to_str().unwrap(), "--explain", "--reason", "sleep"];
    fs::write(&file, "[[rule]]\nuser = 'outer'\nverdict = 'stall'\nwhat = 'a retry'\n").unwrap();
    let text = recording.report(&flags);
    assert!(text.contains("for a retry [sleep]") && text.contains("stall: outer"), "{text}");
    assert!(recording.report(&flags[2..]).contains("No findings"));

    fs::write(&file, "[[rule]]\nuser = 'outer'\nverdict = 'slow'\n").unwrap();
    let report = || run(offcpud(&["report"]).arg(&recording.path).args(flags));
    report().failed_saying(&["rules.toml", "line 3", "stall"]);
    fs::remove_file(&file).unwrap();
    report().failed_saying(&["rules.toml", "no such file"]);
}

#[test]
fn without_program_rules_a_programs_function_decides_nothing() {
    let renamed = Workload::new("sleeper.c").flags(&["-Douter=perform_spin_delay"]).build();
    let recording = record(&[], Command::new(renamed).args(["2", "20"]));
    assert_eq!(recording.tally(&["--reason", "lock"]).1, 2);
    assert_eq!(recording.tally(&["--reason", "sleep", "--no-program-rules"]).1, 2);
}

#[test]
fn lines_come_from_debug_information_when_asked_for() {
    let sleeper = Workload::new("sleeper.c").flags(&["-g"]).build();
    let recording = record(&[], Command::new(sleeper).args(["2", "20"]));
    let source = fs::read_to_string(repository("tests/workloads/sleeper.c")).unwrap();
    let line = source.lines().position(|line| line.contains("void outer")).unwrap() + 1;
    for format in ["text", "folded", "json"] {
        let report = recording.report(&["--format", format, "--lines", "--stacks"]);
        assert!(report.contains(&format!("outer (sleeper.c:{line})")), "{report}");
        assert!(!recording.report(&["--format", format, "--stacks"]).contains("sleeper.c"));
    }
}

#[test]
fn files_merge_and_the_outputs_extension_picks_the_format() {
    let [a, b] = ["2", "3"].map(|count| record(&[], workload("sleeper").args([count, "20"])));
    let out = scratch();
    let out = out.path().join("both.JSON");
    let flags = ["report", "--by", "reason", "--reason", "sleep", "-o"];
    assert_eq!(stdout_of(offcpud(&flags).args([&out, &a.path, &b.path])), "");
    let merged: serde_json::Value = serde_json::from_slice(&fs::read(&out).unwrap()).unwrap();
    assert_eq!((&merged["version"], &merged["rows"][0]["count"]), (&1.into(), &5.into()));
}

#[test]
fn a_failing_report_destroys_nothing_and_a_closed_pipe_is_no_failure() {
    let (recording, directory) = (record(&[], workload("sleeper").args(["1", "1"])), scratch());
    let (path, before) = (&recording.path, fs::read(&recording.path).unwrap());
    run(offcpud(&["report", "-o"]).args([path, path])).failed_saying(&["overwritten"]);
    let missing = directory.path().join("missing.data");
    run(offcpud(&["report", "-o"]).args([path, &missing])).failed_saying(&["missing.data"]);
    assert_eq!(fs::read(path).unwrap(), before);
    run(offcpud(&["report", "-o", "/dev/full"]).arg(path)).failed_saying(&["/dev/full", "space"]);
    run(offcpud(&["report", "--grep", "("]).arg(path)).failed_saying(&["--grep", "unclosed"]);

    let into_closed_pipe = ["bash", "-o", "pipefail", "-c", r#""$@" | true"#, "bash"];
    let finished = run(&mut wrapped(&into_closed_pipe, offcpud(&["report"]).arg(path)));
    assert_eq!(finished.succeeded().stderr, "");
}
