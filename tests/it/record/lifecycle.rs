//! How a recording starts and stops, and what it leaves on disk.

use super::{length, ready};
use crate::support::offcpud::{Recorder, Recording, offcpud, record};
use crate::support::process::{Process, run, stdout_of, wrapped};
use crate::support::scratch;
use crate::support::workload::workload;
use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

#[track_caller]
fn assert_complete(recording: &Recording) {
    let warnings = run(offcpud(&["report"]).arg(&recording.path)).succeeded().stderr;
    assert_eq!(warnings, "");
    assert!(!recording.folded().under("idle").lines.is_empty());
}

#[test]
fn it_stops_at_the_duration() {
    let crowd = ready("record/crowd", &["1"]);
    let recording = Recorder::attach(&crowd, &["--duration", "700ms"]).finish();
    assert_complete(&recording);
    assert!(length(&recording) >= Duration::from_millis(700), "{:?}", length(&recording));
}

#[test]
fn it_stops_on_sigint_and_sigterm_and_leaves_the_target_alone() {
    let crowd = ready("record/crowd", &["1"]);
    for signal in [Signal::INT, Signal::TERM] {
        let recorder = Recorder::attach(&crowd, &[]);
        recorder.process.signal(signal);
        assert_complete(&recorder.finish());
    }
    crowd.finish().succeeded();
}

#[test]
fn it_stops_when_the_last_target_exits() {
    let (first, last) = (ready("record/edges", &[]), ready("record/crowd", &["1"]));
    let recorder = Recorder::start(&["-p", &format!("{},{}", first.pid(), last.pid())]);
    first.finish();
    let pause = Duration::from_millis(500);
    std::thread::sleep(pause);
    last.finish();
    let recording = recorder.finish();
    assert_complete(&recording);
    assert!(length(&recording) >= pause && recording.stderr.contains("are gone"));
}

#[test]
fn a_commands_exit_status_becomes_its_own() {
    let directory = scratch();
    for (script, status) in [("exit 7", 7), ("kill -KILL $$", 137)] {
        let mut command = offcpud(&["record", "--", "sh", "-c", script]);
        assert_eq!(run(command.current_dir(&directory)).status.code(), Some(status));
        stdout_of(offcpud(&["report"]).current_dir(&directory));
    }
}

#[test]
fn a_command_keeps_its_streams_and_gets_no_descriptor_or_blocked_signal_of_ours() {
    let script = "read line; echo read; ls /proc/$$/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let mut alone = Process::spawn(std::process::Command::new("sh").args(["-c", script]));
    alone.go();
    let alone = alone.finish().succeeded().stdout;
    let (rest, ignored) = alone.trim_end().rsplit_once('\t').unwrap();
    // A shell has SIGINT ignored in its background jobs, and offcpud handles it all the same.
    let ignored = u64::from_str_radix(ignored, 16).unwrap() & !(1 << (libc::SIGINT - 1));
    let mut recorder = Recorder::start(&["--", "sh", "-c", script]);
    recorder.process.go();
    assert_eq!(recorder.finish().stdout, format!("{rest}\t{ignored:016x}\n"));
}

#[test]
fn under_nohup_a_hangup_ends_neither_the_recording_nor_the_command() {
    let nohup = ["sh", "-c", r#"trap "" HUP; exec "$@""#, "sh"];
    let script = "kill -HUP $PPID $$; sleep 0.5";
    let recorder =
        Recorder::launch(|mut record| wrapped(&nohup, record.args(["--", "sh", "-c", script])));
    assert!(length(&recorder.finish()) >= Duration::from_millis(500));
}

#[test]
fn a_command_that_is_left_running_is_named_and_is_no_success() {
    let directory = scratch();
    // It outlives the recorder, and no longer.
    let script = "exec >&- 2>&-; $0; while kill -0 $PPID; do sleep 0.05; done";
    let terminated = offcpud(&["record", "--", "sh", "-c", script, "eval kill $PPID"]);
    let no_room = ["sh", "-c", r#"ulimit -f 0; exec "$@""#, "sh"];
    let plain = offcpud(&["record", "--", "sh", "-c", script, "true"]);
    for (mut record, status) in [(terminated, 143), (wrapped(&no_room, &plain), 1)] {
        let finished = run(record.current_dir(&directory));
        assert_eq!(finished.status.code(), Some(status), "{finished:?}");
        assert!(finished.stderr.contains("left running, as process"), "{finished:?}");
    }
}

#[test]
fn the_output_is_private_and_an_earlier_file_is_kept_as_old() {
    let directory = scratch();
    let [output, old] = ["offcpu.data", "offcpu.data.old"].map(|name| directory.path().join(name));
    fs::write(&output, "earlier").unwrap();
    stdout_of(offcpud(&["record", "--", "true"]).current_dir(&directory));
    assert_eq!(fs::read(old).unwrap(), b"earlier");
    assert!(fs::read(&output).unwrap().starts_with(b"PERFILE2"));
    assert_eq!(fs::metadata(&output).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
}

#[test]
fn the_summary_counts_threads_and_waits_and_names_the_next_command() {
    let recording = record(&[], workload("sleeper").args(["20", "5"]));
    let (_, waits) = recording.tally(&[]);
    let next = format!("offcpud report {}", recording.path.display());
    for words in ["1 thread", &format!("{waits} waits"), &next] {
        assert!(recording.stderr.contains(words), "the summary lacks {words:?}");
    }
}

#[test]
fn a_thread_that_is_renamed_in_its_sleep_has_the_new_name_from_the_next_drain() {
    let recording = record(&["--drain-interval", "100ms"], workload("record/names").arg("other"));
    let [before, after] = ["unborn", "christened"].map(|name| recording.tally(&["--comm", name]).0);
    assert!(before + after >= Duration::from_millis(1490), "{before:?} {after:?}");
    assert!(after >= Duration::from_millis(500), "{before:?} {after:?}");
}
