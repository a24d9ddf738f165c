//! Each reason, from a workload that waits for nothing else.

use super::{on_disk, rows, seconds, slow_disk_cgroup, take_turn, throttled_cgroup};
use crate::support::bpf;
use crate::support::guest::in_guest;
use crate::support::offcpud::{Recorder, Recording, record};
use crate::support::process::wrapped;
use crate::support::workload::{Workload, workload};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::channel;
use std::time::Duration;

/// How long a thread queues for a CPU after a wait is up to other load.
const BLOCKED: &str = "disk,pagefault,lock,condvar,network,pipe,poll,sleep,child,stopped,other";

/// Asserts that at least 95% of the time of the threads that `filter` picks has this reason, but for
/// `other` seconds that are known to have another.
#[track_caller]
fn assert_reason_but_for(other: f64, recording: &Recording, filter: &[&str], reason: &str) {
    let report = recording.json(&[&["--by", "reason"], filter].concat());
    let row = rows(&report).iter().find(|row| row["key"] == reason);
    let share = row.map_or(0.0, seconds) / (seconds(&report["totals"]) - other);
    println!("{reason} {filter:?}: {:.1}%", 100.0 * share);
    assert!(share >= 0.95, "{}", recording.report(&[&["--by", "stack"], filter].concat()));
}

#[track_caller]
fn assert_reason(recording: &Recording, filter: &[&str], reason: &str) {
    assert_reason_but_for(0.0, recording, filter, reason);
}

fn record_mode(mode: &str, flags: &[&str]) -> Recording {
    let _turn = take_turn();
    record(flags, workload("reasons").arg(mode))
}

/// For a wait that blocks. Other load adds time in a run queue, of which the scheduler keeps count.
#[track_caller]
fn check(mode: &str, reason: &str) {
    let recording = record_mode(mode, &[]);
    let queued = recording.stdout.trim().parse::<f64>().unwrap() / 1e9;
    // It can take a whole sleep for that, if the thread was moved.
    assert_reason_but_for(queued.min(0.25), &recording, &["--comm", "subject"], reason);
}

#[test]
fn waits_for_other_threads_have_their_reasons() {
    for (mode, reason) in [("lock", "lock"), ("rwlock", "lock"), ("condvar", "condvar")] {
        check(mode, reason);
    }
}

#[test]
fn waits_in_system_calls_have_their_reasons() {
    for reason in ["network", "pipe", "poll", "sleep", "child", "stopped", "other"] {
        check(reason, reason);
    }
}

#[test]
fn a_sync_is_disk_and_a_major_fault_is_pagefault() {
    let (_turn, directory) = (take_turn(), on_disk());
    let cgroup = slow_disk_cgroup(directory.path());
    for reason in ["disk", "pagefault"] {
        let command = cgroup.enclose(workload("reasons").arg(reason).current_dir(&directory));
        assert_reason(&record(&[], &command), &["--comm", "subject", "--reason", BLOCKED], reason);
    }
}

#[test]
fn without_the_kernels_names_its_flag_still_tells_a_wait_for_a_disk() {
    let (_turn, directory) = (take_turn(), on_disk());
    let recorder = Recorder::launch(|mut record| {
        record.args(["--", "env", "-C"]).arg(directory.path());
        record.arg(workload("reasons").get_program()).arg("pagefault");
        let hide = r#"mount --bind /dev/null /proc/kallsyms && exec "$@""#;
        wrapped(&["unshare", "--mount", "sh", "-c", hide, "sh"], &record)
    });
    let blocked = ["--comm", "subject", "--reason", "disk,pagefault,other"];
    assert_reason(&recorder.finish(), &blocked, "disk");
}

#[test]
fn a_late_start_is_runqueue_and_a_lost_cpu_is_preempted() {
    for reason in ["runqueue", "preempted"] {
        for flags in [&[][..], &["--no-wakers"]] {
            assert_reason(&record_mode(reason, flags), &["--comm", "subject"], reason);
        }
    }
}

#[test]
fn a_spent_quota_is_throttled() {
    let (_turn, cgroup) = (take_turn(), throttled_cgroup());
    let recording = record(&[], &cgroup.enclose(workload("reasons").arg("throttled")));
    assert_reason(&recording, &["--comm", "subject"], "throttled");
}

/// Kernel functions, and the sign of throttling, differ between versions. Emulation makes every
/// wake-up slow, so this asks only for each workload's largest reason besides queueing.
#[test]
fn reasons_hold_on_another_kernel() {
    in_guest(&["reasons"], || {
        let reasons = "lock condvar network pipe poll sleep child stopped other throttled";
        let cgroup = throttled_cgroup();
        let script = r#"for reason in $1; do
            [ "$reason" != throttled ] || echo $$ > "$2/cgroup.procs"
            "$0" "$reason" || exit
        done"#;
        let mut shell = Command::new("sh");
        shell.args(["-c", script]).arg(workload("reasons").get_program());
        let recording = record(&[], shell.args([reasons, cgroup.argument()]));
        let mut subjects = rows(&recording.json(&["--by", "thread", "--comm", "subject"])).to_vec();
        // A forked child has the name too, until it runs.
        subjects.retain(|row| row["pid"] != row["tid"]);
        subjects.sort_by_key(|row| row["tid"].as_u64());
        let largest = subjects.iter().map(|row| {
            let times = row["reasons"].as_object().unwrap().iter();
            // What a quota takes would otherwise be taken for these.
            let is_throttled = row["reasons"].get("throttled").is_some();
            let times =
                times.filter(|it| is_throttled || !["runqueue", "preempted"].contains(&&**it.0));
            times.max_by(|a, b| a.1.as_f64().unwrap().total_cmp(&b.1.as_f64().unwrap())).unwrap().0
        });
        assert_eq!(largest.collect::<Vec<_>>(), reasons.split(' ').collect::<Vec<_>>());
    });
}

#[test]
fn python_threads_that_compute_wait_for_the_gil() {
    const SCRIPT: &str = "
import sys, threading, time
def compute():
    while time.monotonic() < end: pass
sys.setswitchinterval(0.25)
end = time.monotonic() + 1
rival = threading.Thread(target=compute)
rival.start()
compute()";
    let recording = record(&[], Command::new("/usr/bin/python3").args(["-c", SCRIPT]));
    // Other load preempts whichever thread has the GIL, and a cold start reads the disk.
    let blocked = "gil,lock,condvar,sleep,poll,child,other";
    assert_reason(&recording, &["--reason", blocked], "gil");
}

#[test]
fn the_locks_of_cpp_and_rust_are_locks() {
    for (source, rwlock) in [("locks.cpp", "shared_mutex"), ("locks.rs", "rwlock")] {
        let recording = record(&[], &Command::new(Workload::new(source).build()));
        for (thread, reason) in [("mutex", "lock"), (rwlock, "lock"), ("condvar", "condvar")] {
            assert_reason(&recording, &["--comm", thread, "--reason", BLOCKED], reason);
            let (time, _) = recording.tally(&["--comm", thread, "--reason", reason]);
            assert!(time >= Duration::from_millis(500), "{thread} has {time:?} of a second");
        }
    }
}

/// The waiters are threads of the test itself, since workloads are built without crates.
#[test]
fn the_locks_of_parking_lot_are_locks() {
    let (mutex, rwlock) = (parking_lot::Mutex::new(()), parking_lot::RwLock::new(()));
    let locks: [&(dyn Fn() + Sync); 2] = [&|| drop(mutex.lock()), &|| drop(rwlock.read())];
    std::thread::scope(|scope| {
        let _held = (mutex.lock(), rwlock.write());
        let tids = locks.map(|lock| {
            let (tell, told) = channel();
            scope.spawn(move || {
                tell.send(rustix::thread::gettid().as_raw_pid().to_string()).unwrap();
                lock();
            });
            told.recv().unwrap()
        });
        // They yield a few times before they park.
        std::thread::sleep(Duration::from_millis(200));
        let recording = Recorder::start(&["-t", &tids.join(","), "-d", "500ms"]).finish();
        for tid in &tids {
            assert_reason(&recording, &["--tid", tid], "lock");
        }
    });
}

#[test]
fn the_waker_is_the_timer_never_the_spinner() {
    let stage = |program: &Path| record(&["--exact"], &Command::new(program));
    let recording = bpf::with_every_waking_told(&Workload::new("bystander.c").build(), stage);
    let report = recording.json(&["--by", "waker", "--reason", "sleep", "--grep", "^nap$"]);
    let wakers: Vec<_> = rows(&report).iter().map(|row| (&row["key"], &row["count"])).collect();
    assert!(matches!(wakers[..], [(key, count)] if key == "timer" && count == 50), "{wakers:?}");
}
