//! `report --format pprof` and `--format perf`, and files as perf writes them.

use crate::support::folded::Folded;
use crate::support::offcpud::{Recorder, Recording, offcpud, record};
use crate::support::peers::{Perf, hotspot_parser, pprof, pprof_total};
use crate::support::process::{in_pid_namespace, run, stdout_of, wrapped};
use crate::support::workload::{Workload, workload};
use crate::support::{assert_within, repository, scratch};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

fn export(recording: &Recording, name: &str, flags: &[&str]) -> String {
    let path = recording.path.with_file_name(name).to_str().unwrap().to_owned();
    recording.report(&[&["-o", &path], flags].concat());
    path
}

fn folded(file: &Path) -> Folded {
    Folded::parse(&stdout_of(offcpud(&["report", "--format", "folded"]).arg(file)))
}

#[test]
fn pprof_shows_the_same_totals_with_labels_and_build_ids() {
    let recording = record(&[], workload("sleeper").args(["20", "10"]));
    let file = export(&recording, "out.pprof", &[]);
    let top = pprof(&["-top", "-cum", "-nodefraction=0", &file]);
    assert_within(0.1, pprof_total(&top), recording.folded().total(), "all time");
    let waits = pprof(&["-top", "-sample_index=waits", &file]);
    assert!(waits.contains(&format!("of {} total", recording.threads()[0].count)), "{waits}");

    let traces = pprof(&["-traces", "-focus=inner", "-tagfocus=reason=sleep", &file]);
    let order = ["sys_clock_nanosleep", " inner", " outer", " main"].map(|name| traces.find(name));
    assert!(order[0].is_some() && order.is_sorted(), "{traces}");
    assert!(traces.contains("thread:  sleeper") && traces.contains("cgroup:  /"), "{traces}");
    let notes =
        stdout_of(Command::new("readelf").arg("-n").arg(Workload::new("sleeper.c").build()));
    let build_id = notes.split("Build ID: ").nth(1).unwrap().lines().next().unwrap();
    assert!(pprof(&["-raw", &file]).contains(&format!("sleeper {build_id}")));
}

#[test]
fn a_perf_export_is_filtered_and_has_no_raw_payload() {
    let recording = record(&[], workload("sleeper").args(["20", "10"]));
    for filter in [&[][..], &["--reason", "sleep"], &["--reason", "runqueue"], &["--no-idle"]] {
        let file = export(&recording, "out.data", filter);
        let expected = Folded::parse(&recording.report(&[&["-f", "folded"], filter].concat()));
        let rounding = Duration::from_micros(1) * (expected.lines.len() as u32 + 1);
        for perf in Perf::BOTH {
            assert!(perf.total(file.as_ref()).abs_diff(expected.total()) <= rounding, "{filter:?}");
        }
        assert!(folded(file.as_ref()).total().abs_diff(expected.total()) <= rounding);
    }
    let file = export(&recording, "out.data", &[]);
    let script = Perf::Old.read("script", file.as_ref(), &[]);
    assert!(script.contains("inner") && !script.contains("BPF output"), "{script}");
    run(hotspot_parser(file.as_ref()).arg("--print-stats")).succeeded();
}

/// Debian's perf cannot record off-CPU samples. Without its journal, our file is one like perf's.
#[test]
fn frames_of_perfs_files_are_named_only_where_the_build_id_matches() {
    let directory = scratch();
    let (binary, foreign) = (directory.path().join("sleeper"), directory.path().join("perf.data"));
    fs::copy(Workload::new("sleeper.c").build(), &binary).unwrap();
    let recording = record(&[], Command::new(&binary).args(["5", "20"]));
    let mut bytes = fs::read(&recording.path).unwrap();
    while let Some(at) = bytes.windows(9).position(|bytes| bytes == b"\xffoffcpud\0") {
        bytes[at + 1] = b'x';
    }
    fs::write(&foreign, bytes).unwrap();

    let named = folded(&foreign);
    assert_within(0.1, named.total(), recording.folded().total(), "all time");
    assert!(named.heaviest().frames.join(";").contains("main;outer;inner"), "{named}");
    fs::copy(Workload::new("sleeper.c").flags(&["-O1"]).build(), &binary).unwrap();
    let unnamed = folded(&foreign);
    assert!(unnamed.under("inner").lines.is_empty(), "{unnamed}");
    assert!(unnamed.heaviest().frames.iter().any(|frame| frame.starts_with("sleeper+0x")));
}

#[test]
fn an_output_replaces_no_recording_and_nothing_by_half() {
    let recording = record(&[], workload("sleeper").args(["3", "5"]));
    let path = |name| recording.path.with_file_name(name);
    fs::copy(repository("tests/data/perf-7.2.data"), path("precious.data")).unwrap();
    export(&recording, "precious.data", &[]);
    let precious = fs::read(repository("tests/data/perf-7.2.data")).unwrap();
    assert_eq!(fs::read(path("precious.data.old")).unwrap(), precious);
    assert_eq!(path("precious.data").metadata().unwrap().mode() & 0o077, 0);

    fs::write(path("page.html"), "earlier").unwrap();
    let mut report = offcpud(&["report", "-o"]);
    report.arg(path("page.html")).arg(&recording.path);
    let small = ["sh", "-c", r#"trap "" XFSZ; exec prlimit --fsize=4096 "$@""#, "sh"];
    run(&mut wrapped(&small, &report)).failed_saying(&["cannot write", "page.html"]);
    assert_eq!(fs::read(path("page.html")).unwrap(), b"earlier");
}

#[test]
fn what_a_merge_or_a_cut_file_cannot_give_is_said() {
    let recording = record(&[], workload("sleeper").args(["3", "5"]));
    let (ours, perfs) = (recording.path.to_str().unwrap(), repository("tests/data/perf-7.2.data"));
    let out = recording.path.with_file_name("out.data");
    run(offcpud(&["report", ours, "-o"]).arg(&out).arg(&perfs)).failed_saying(&["several boots"]);
    run(offcpud(&["report", ours, "--by", "thread", "-o"]).arg(&out)).failed_saying(&["--sort"]);
    let piped = ["sh", "-c", r#"cat "$0" | "$@""#, perfs.to_str().unwrap()];
    run(&mut wrapped(&piped, &offcpud(&["report", "/dev/stdin"]))).failed_saying(&["pipe"]);
    let diff = run(&mut offcpud(&["diff", ours, ours, "--comm", "nobody"])).succeeded();
    assert!(diff.stderr.contains("passes the filters"), "{diff:?}");

    let seconds = |flags: &[&str]| recording.json(flags)["recording"]["seconds"].clone();
    assert_eq!(seconds(&[ours]), seconds(&[]), "two files of the same time");
    assert_eq!(recording.json(&[])["recording"]["unfinished"], false);
    fs::File::options().write(true).open(ours).unwrap().set_len(4096).unwrap();
    assert_eq!(recording.json(&[])["recording"]["unfinished"], true);
    assert!(recording.report(&[]).contains("cut short"));
}

#[test]
fn a_merge_warns_of_two_threads_under_one_id() {
    let [first, second] = ["sleep", "timeout"].map(|program| {
        let recorder = Recorder::launch(|mut record| {
            let rest = if program == "sleep" { &[][..] } else { &["sleep", "0.01"] };
            in_pid_namespace(record.args(["--", program, "0.5"]).args(rest))
        });
        recorder.finish()
    });
    let merged = run(offcpud(&["report"]).args([&first.path, &second.path])).succeeded();
    assert!(merged.stderr.contains("is another thread"), "{merged:?}");
}

/// `tests/data/README.md` says where the figures come from.
#[test]
fn a_recording_of_version_1_still_opens_whole() {
    let file = repository("tests/data/recording-1.data");
    let report = run(offcpud(&["report", "-f", "json", "--by", "thread"]).arg(&file)).succeeded();
    assert_eq!(report.stderr, "");
    let report: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
    let time =
        |value: &serde_json::Value| Duration::from_secs_f64(value["seconds"].as_f64().unwrap());
    assert_eq!(time(&report["totals"]), Duration::from_nanos(1_211_773_619));
    for perf in Perf::BOTH {
        assert_eq!(perf.total(&file), time(&report["totals"]));
    }
    let finding = &report["findings"][0];
    assert_within(1.0, time(finding), Duration::from_nanos(301_802_664), "the lock waits");
    assert_eq!((&finding["count"], &finding["reason"]), (&10.into(), &"lock".into()));
    assert!(finding["causes"][0]["stack"].to_string().contains("hold_lock"), "{finding}");
}
