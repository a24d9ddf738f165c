//! Disks that fill or hang under the daemon.

use super::{QUICK, start_hang_workload};
use crate::support::daemon::{Daemon, Home};
use crate::support::guest::{Guest, Kernel, is_inside};
use crate::support::offcpud::offcpud;
use crate::support::process::{Process, stdout_of, wrapped};
use crate::support::wait_until;
use crate::support::workload::workload;
use jiff::Timestamp;
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A daemon whose state directory is a tmpfs of its own.
struct OnSmallDisk {
    daemon: Daemon,
    /// As this process can reach it.
    state: PathBuf,
    _home: Home,
    _target: Process,
}

impl OnSmallDisk {
    /// `prepare` is a script that runs in the empty directory.
    fn start(mount_options: &str, prepare: &str) -> Self {
        let home = Home::new(&format!("{QUICK}history.segment_length = \"1s\""));
        let (state, target) = (home.path("state"), start_hang_workload());
        fs::create_dir(&state).unwrap();
        let script = format!(
            r#"mount -t tmpfs -o {mount_options} tmpfs "$0" && cd "$0" && {prepare}; exec "$@""#
        );
        let wrapper = ["unshare", "--mount", "sh", "-c", &script, state.to_str().unwrap()];
        let serve = home.command(&["-p", &target.pid().to_string()]);
        let daemon = Daemon::start(&mut wrapped(&wrapper, &serve));
        let state = format!("/proc/{}/root{}", daemon.process.pid(), state.display()).into();
        Self { daemon, state, _home: home, _target: target }
    }

    fn closed_segments(&self) -> Vec<String> {
        let names = fs::read_dir(&self.state).unwrap().flatten().map(|entry| entry.file_name());
        let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
        names.retain(|name| name.ends_with(".zst"));
        names.sort();
        names
    }

    fn assert_nothing_was_missed(&self) {
        assert_eq!(self.daemon.http.metric("offcpud_history_missed_seconds_total", &[]), 0.0);
        assert!(!self.daemon.http.folded("since=1s").under("stay_calm").lines.is_empty());
        self.daemon.process.await_stderr("oldest history goes early");
    }
}

#[test]
fn history_that_outgrows_its_disk_gives_up_its_oldest_segments() {
    // Neither holds more than twelve files.
    let daemons = ["size=48k", "nr_inodes=12"].map(|limit| OnSmallDisk::start(limit, "true"));
    let mut written = [BTreeSet::new(), BTreeSet::new()];
    wait_until("both have written more than fits", || {
        for (daemon, written) in daemons.iter().zip(&mut written) {
            assert!(!daemon.daemon.process.stderr().contains("paused"));
            written.extend(daemon.closed_segments());
        }
        written.iter().all(|written| written.len() > 12)
    });
    for (daemon, written) in daemons.iter().zip(written) {
        daemon.assert_nothing_was_missed();
        assert!(!daemon.closed_segments().contains(written.first().unwrap()));
    }
}

#[test]
fn history_that_has_filled_its_disk_makes_room_and_touches_nothing_else() {
    let hour_ago = Timestamp::now().as_millisecond() - 3_600_000;
    let fill = format!(
        "echo mine > notes; t={hour_ago}
         while head -c 40960 /dev/zero > offcpud-v1-$t-$((t + 999)).data.zst; do t=$((t + 1000)); done"
    );
    let daemon = OnSmallDisk::start("size=1m", &fill);
    daemon.assert_nothing_was_missed();
    let old = |index: i64| format!("offcpud-v1-{}-", hour_ago + 1000 * index);
    let has = |index| daemon.closed_segments().iter().any(|name| name.starts_with(&old(index)));
    // 25 fit, and a quarter of the disk is to be free.
    assert!(!has(0) && !has(5) && has(9) && has(24), "{:#?}", daemon.closed_segments());
    assert_eq!(fs::read_to_string(daemon.state.join("notes")).unwrap(), "mine\n");
}

/// Until the returned process ends, opening the file blocks, for at most 45 s.
fn lease(file: &Path) -> Process {
    const LEASE: &str = "
import fcntl, signal, sys
signal.signal(signal.SIGIO, lambda *_: print('asked', flush=True))
file = open(sys.argv[1])
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('ready', flush=True)
sys.stdin.read()";
    let holder = Process::spawn(Command::new("python3").args(["-c", LEASE]).arg(file));
    holder.await_stdout("ready");
    holder
}

fn assert_history_is_readable(home: &Home) {
    let mut report = offcpud(&["report", "--format", "folded", "--state-dir"]);
    let folded = stdout_of(report.arg(home.path("state")));
    assert!(folded.contains("stay_calm"), "{folded}");
}

#[test]
fn sigterm_ends_a_daemon_whose_history_hangs() {
    let (home, target) = (Home::new(QUICK), start_hang_workload());
    let now = Timestamp::now().as_millisecond();
    let segment = home.path(&format!("state/offcpud-v1-{now}.data"));
    fs::create_dir(home.path("state")).unwrap();
    fs::write(&segment, "left open by an earlier run").unwrap();
    let _lease = lease(&segment);
    let daemon = home.watch(&target);
    daemon.process.await_stderr("history is paused");
    daemon.process.signal(Signal::TERM);
    let stderr = daemon.process.finish().succeeded().stderr;
    assert!(stderr.contains("does not answer; history may lack"), "{stderr}");
}

#[test]
fn sigterm_ends_a_daemon_that_hangs_in_a_reload() {
    let (home, target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    let lease = lease(&home.path("offcpud.toml"));
    daemon.process.signal(Signal::HUP);
    lease.await_stdout("asked");
    daemon.process.signal(Signal::TERM);
    daemon.process.finish().failed_saying(&["exiting by force"]);
    assert_history_is_readable(&home);
}

#[test]
fn sigterm_frees_the_hooks_and_the_port_while_the_disk_is_frozen() {
    if !is_inside() {
        return Guest::new(Kernel::of("bookworm"))
            .modules(&["brd", "crc32c_generic", "ext4"])
            .workloads(&["hang", "bpf_objects"])
            .pass_tests(&["sigterm_frees_the_hooks"]);
    }
    let (home, target) = (Home::new(QUICK), start_hang_workload());
    let shell =
        |script: &str| stdout_of(Command::new("sh").args(["-ec", script]).arg(home.path("state")));
    shell("mke2fs /dev/ram0; mkdir $0; mount -t ext4 /dev/ram0 $0");
    let objects = || stdout_of(&mut workload("bpf_objects"));
    let before = objects();
    let daemon = home.watch(&target);
    assert!(!daemon.http.folded("since=1h").lines.is_empty());

    shell("fsfreeze --freeze $0");
    daemon.process.signal(Signal::TERM);
    daemon.process.await_stderr("does not answer");
    assert!(daemon.http.connect().is_err());
    wait_until("no BPF object is left", || objects() == before);

    shell("fsfreeze --unfreeze $0");
    daemon.process.finish().succeeded();
    assert_history_is_readable(&home);
}
