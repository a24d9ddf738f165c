//! Code that takes the place of other code never shows the old code's frames.

use super::{assert_chain, shipped, sleeps};
use crate::support::folded::Folded;
use crate::support::offcpud::{Recorder, record};
use crate::support::process::{Process, in_pid_namespace};
use crate::support::workload::Workload;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// Two builds whose functions `first` and `second` lie at one address, with frames of two sizes.
fn twins(flags: &[&str]) -> [PathBuf; 2] {
    [("first", 1024), ("second", 2048)].map(|(name, locals)| {
        let defines = [&format!("-DNAME={name}")[..], &format!("-DLOCALS={locals}")];
        shipped("twin.c").flags(&defines).flags(flags).named(name).build()
    })
}

/// Each twin sleeps 20 times 5 ms, as a process of its own name.
#[track_caller]
fn assert_each_has_its_own_frames(folded: &Folded) {
    for name in ["first", "second"] {
        let own = sleeps(folded).thread(name);
        assert!(own.total().as_millis() >= 95, "{folded}");
        own.lines.iter().for_each(|line| assert_chain(line, &format!("_start;*;main;{name};*")));
    }
}

#[test]
fn a_program_executed_over_another_has_its_own_frames() {
    let [first, second] = twins(&["-static"]);
    assert_each_has_its_own_frames(&record(&[], Command::new(first).arg(second)).folded());
}

#[test]
fn a_process_with_a_reused_pid_has_its_own_frames() {
    let (successor, twins) = (shipped("successor.c").build(), twins(&["-static"]));
    let recorder = Recorder::launch(|mut record| {
        in_pid_namespace(record.arg("--").arg(successor).arg("pid").args(twins))
    });
    assert_each_has_its_own_frames(&recorder.finish().folded());
}

#[test]
fn a_library_loaded_at_the_address_of_another_has_its_own_frames() {
    assert_libraries_apart("library");
}

#[test]
fn so_it_has_in_a_child_that_is_forked_at_once() {
    assert_libraries_apart("fork");
}

fn assert_libraries_apart(how: &str) {
    let mut command = Command::new(shipped("successor.c").build());
    command.arg(how).args(twins(&["-shared", "-fPIC"]));
    let folded = sleeps(&record(&[], &command).folded());
    // Until the kernel has heard of the second library, stacks are cut where they enter it.
    let cut = folded.filter(|line| line.frames[..2] == ["[truncated]", "nanosleep"]).total();
    for (name, unnamed) in [("first", Duration::ZERO), ("second", cut)] {
        let own = folded.under(name);
        assert!((own.total() + unnamed).as_millis() >= 95 && !own.lines.is_empty(), "{folded}");
        for line in &own.lines {
            assert!(line.is_whole(), "{folded}");
            assert_chain(line, &format!("_start;*;main;load_{name};{name};*"));
        }
    }
}

#[test]
fn code_that_was_copied_over_itself_for_huge_pages_keeps_its_names_and_whole_stacks() {
    for layout in ["-Wl,-z,separate-code", "-Wl,-z,noseparate-code"] {
        let program = Workload::new("huge_text.c").flags(&["-fomit-frame-pointer", layout]).build();
        for how in ["move", "copy"] {
            let script = r#"read go; exec "$0" "$1""#;
            let mut shell =
                Process::spawn(Command::new("sh").args(["-c", script]).arg(&program).arg(how));
            let early = Recorder::attach(&shell, &[]);
            shell.go();
            shell.await_stdout("ready");
            let late = Recorder::attach(&shell, &["-d", "300ms"]).finish();
            for recording in [late, early.stop()] {
                let folded = recording.folded().thread("huge_text");
                let frames = folded.heaviest().user();
                let chain = frames.windows(3).any(|calls| calls == ["main", "outer", "inner"]);
                assert!(chain && frames[0] == "_start", "{layout} {how}\n{folded}");
            }
        }
    }
}
