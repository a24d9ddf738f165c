//! `report --format pprof` and `--format perf`, and files as perf writes them.

use crate::support::folded::Folded;
use crate::support::offcpud::{Recording, offcpud, record};
use crate::support::peers::{Perf, hotspot_parser, pprof, pprof_total};
use crate::support::process::{run, stdout_of};
use crate::support::workload::{Workload, workload};
use crate::support::{assert_within, scratch};
use std::fs;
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
