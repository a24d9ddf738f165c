//! Limits on descriptors and memory, and a kernel that is locked down.

use super::plugin;
use crate::record::ready;
use crate::support::daemon::{Daemon, Home};
use crate::support::guest::{Guest, Kernel, in_guest_of};
use crate::support::offcpud::{Recorder, offcpud};
use crate::support::process::{run, stdout_of, wrapped};
use crate::support::{scratch, wait_until};
use std::process::Command;

fn with_descriptors(limit: u32, command: &Command) -> Command {
    wrapped(&["sh", "-c", &format!(r#"ulimit -n {limit}; exec "$@""#), "sh"], command)
}

#[test]
fn more_libraries_than_descriptors_neither_stop_the_daemon_nor_flood_its_log() {
    let directory = scratch();
    let copy = |number: u32| {
        let path = directory.path().join(format!("{number}.so"));
        std::fs::copy(plugin(), &path).unwrap();
        path.to_str().unwrap().to_owned()
    };
    let libraries: Vec<_> = (0..3000).map(copy).collect();
    let arguments = std::iter::once("keep").chain(libraries.iter().map(String::as_str));
    let mut host = ready("plugin_host", &arguments.collect::<Vec<_>>());
    let home = Home::new("capture.interval = \"1s\"");
    let serve = home.command(&["-p", &host.pid().to_string()]);
    let daemon = Daemon::start(&mut with_descriptors(1024, &serve));
    host.go();
    host.await_stdout("done");

    wait_until("the last wait is in history", || {
        !daemon.http.folded("since=1h").under("read").lines.is_empty()
            && daemon.http.metric("offcpud_captured_waits_total", &[]) >= 3000.0
    });
    assert!(daemon.http.folded("since=1h").under("in_plugin").heaviest().is_whole());
    assert!(daemon.process.stderr().lines().count() < 10, "{}", daemon.process.stderr());
    daemon.stop();
}

#[test]
fn too_few_descriptors_are_named_and_a_command_keeps_its_own_limit() {
    let directory = scratch();
    let mut record = offcpud(&["record", "--", "sh", "-c", "ulimit -Sn"]);
    record.current_dir(&directory);
    let refused = run(&mut with_descriptors(32, &record)).failed_saying(&["open files", "ulimit"]);
    assert!(!refused.stderr.contains("fault"));

    let mut soft = wrapped(&["sh", "-c", r#"ulimit -Sn 32; exec "$@""#, "sh"], &record);
    assert_eq!(stdout_of(&mut soft), "32\n");
}

#[test]
fn a_jit_that_keeps_making_code_executable_does_not_grow_the_recorder() {
    let mut jit = ready("reprotect", &[]);
    let recorder = Recorder::attach(&jit, &["--drain-interval", "500ms"]);
    let mut after = |round: u32| {
        jit.go();
        jit.await_stdout(&format!("round {round}"));
        recorder.process.mebibytes("RssAnon")
    };
    let sizes = [0, 1, 2].map(&mut after);
    // Each round makes 200,000 mappings, so this is 10 bytes for each.
    assert!(sizes[2] - sizes[0] < 4.0, "{sizes:?} MiB");
    recorder.stop();
}

#[test]
fn eight_cpus_need_no_more_than_the_usual_locked_memory_and_lockdown_is_named() {
    let guest = || Guest::new(Kernel::of("bookworm")).cpus(8).workloads(&["sleeper"]);
    in_guest_of(guest, || {
        let limited = |command: &Command| {
            let script = r#"ulimit -l 8192; exec /usr/bin/setpriv --bounding-set=-ipc_lock "$@""#;
            wrapped(&["sh", "-c", script, "sh"], command)
        };
        let recording = Recorder::launch(|mut record| {
            limited(record.args(["--", "/workloads/sleeper", "1", "200"]))
        })
        .finish();
        assert!(recording.folded().under("inner").heaviest().is_whole());

        let mut record = offcpud(&["record", "-o", "/tmp/out.data", "--", "true"]);
        let too_large = ["record", "-o", "/tmp/out.data", "--buffer-size=4096", "--", "true"];
        run(&mut limited(&offcpud(&too_large))).failed_saying(&["CAP_IPC_LOCK"]);

        let lock = "mount -t securityfs none /sys/kernel/security
                    echo confidentiality > /sys/kernel/security/lockdown";
        stdout_of(Command::new("sh").args(["-ec", lock]));
        run(&mut record).failed_saying(&["locked down", "lockdown=integrity"]);
    });
}
