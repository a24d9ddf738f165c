//! `offcpud why`.

use crate::record::ready;
use crate::support::offcpud::offcpud;
use crate::support::process::{Process, in_pid_namespace, run, stdout_of, wrapped};
use crate::support::workload::workload;
use crate::support::{scratch, wait_until};
use rustix::process::Signal;
use std::fs;
use std::path::Path;

fn files(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn it_prints_what_report_makes_of_the_file_that_it_keeps() {
    let (target, directory) = (ready("record/crowd", &["1"]), scratch());
    fs::write(directory.path().join("offcpu.data"), "earlier").unwrap();
    let flags = ["--explain", "--idle", "--no-program-rules"];
    let mut why = offcpud(&["why", "-d", "300ms", "-p", &target.pid().to_string()]);
    let finished = run(why.args(flags).current_dir(directory.path())).succeeded();

    let [kept, earlier] = &files(directory.path())[..] else { panic!("{finished:?}") };
    assert_eq!(fs::read(directory.path().join(earlier)).unwrap(), b"earlier");
    assert!(finished.stderr.ends_with(&format!("offcpud report {kept}\n")), "{finished:?}");
    let report = stdout_of(offcpud(&["report", kept]).args(flags).current_dir(directory.path()));
    assert_eq!(finished.stdout, report);
    assert!(report.contains("crowd"), "{report}");
}

#[test]
fn ctrl_c_ends_it_early_and_it_still_reports() {
    let (target, directory) = (ready("record/crowd", &["1"]), scratch());
    let mut why =
        offcpud(&["why", "-d", "1h", "--format", "JSON", "--by", "process", "-o", "a.data"]);
    let why = Process::spawn(why.arg(format!("-p{}", target.pid())).current_dir(directory.path()));
    why.await_stderr("Recording to a.data");
    why.signal(Signal::INT);
    let report: serde_json::Value = serde_json::from_str(&why.finish().succeeded().stdout).unwrap();
    assert_eq!(report["rows"][0]["pid"], target.pid());
    assert_eq!(files(directory.path()), ["a.data"]);
}

#[test]
fn it_lasts_ten_seconds_at_most_and_exits_as_its_command_did() {
    let directory = scratch();
    let mut why = offcpud(&["why", "--format", "folded", "--", "sh", "-c", "$0 1 50; exit 3"]);
    let finished = run(why.arg(workload("sleeper").get_program()).current_dir(directory.path()));
    assert!(finished.stderr.contains(" for 10s."), "{finished:?}");
    assert!(finished.stdout.contains(";outer;inner;"), "{finished:?}");
    assert_eq!(finished.status.code(), Some(3));
}

#[test]
fn a_signal_ends_it_while_nobody_reads_the_report() {
    let (target, directory) = (ready("record/crowd", &["1"]), scratch());
    let why = offcpud(&["why", "-d", "50ms", "-p", &target.pid().to_string()]);
    let clogged = r#"mkfifo out; exec 1<> out; timeout 0.2 cat /dev/zero; exec "$@""#;
    let why =
        Process::spawn(wrapped(&["sh", "-c", clogged, "sh"], &why).current_dir(directory.path()));
    wait_until("it writes the report", || {
        let threads = fs::read_dir(format!("/proc/{}/task", why.pid())).unwrap().flatten();
        threads.filter_map(|it| fs::read(it.path().join("comm")).ok()).any(|it| it == b"report\n")
    });
    why.signal(Signal::TERM);
    why.finish().failed_saying(&["recording is kept", "signal"]);
}

#[test]
fn what_would_spoil_the_report_is_refused_before_recording() {
    let directory = scratch();
    for (flags, words) in [
        (["--rules", "missing.toml"], "missing.toml"),
        (["--format", "pprof"], "json"),
        (["-o", "report.html"], "--format"),
        (["-o", "missing/a.data"], "another place"),
    ] {
        let mut why = in_pid_namespace(offcpud(&["why"]).args(flags).current_dir(directory.path()));
        assert!(!run(&mut why).failed_saying(&[words]).stderr.contains("Recording"));
    }
    assert!(files(directory.path()).is_empty());
}
