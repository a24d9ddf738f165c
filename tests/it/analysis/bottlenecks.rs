//! Planted bottlenecks, each beside 50 idle threads: the first finding names the cause.

use super::{assert_first_finding, on_disk, slow_disk_cgroup, take_turn, throttled_cgroup};
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::Process;
use crate::support::workload::workload;
use std::process::Command;

fn start(command: &mut Command) -> Process {
    let process = Process::spawn(command);
    process.await_stdout("ready");
    process
}

fn record_running(command: &mut Command) -> Recording {
    let directory = on_disk();
    let process = start(command.current_dir(&directory));
    Recorder::attach(&process, &["-d", "1s"]).finish()
}

/// A second of one scene of `bottlenecks.c`.
pub fn scene(name: &str) -> Recording {
    let _turn = take_turn();
    record_running(workload("bottlenecks").arg(name))
}

/// The same on a disk that takes longer over a sync than the kernel takes to ask for it.
fn scene_on_a_slow_disk(name: &str) -> Recording {
    let (_turn, disk) = (take_turn(), slow_disk_cgroup(on_disk().path()));
    record_running(&mut disk.enclose(workload("bottlenecks").arg(name)))
}

#[test]
fn a_hot_mutex_is_found_and_no_other_wait_is_blamed() {
    let recording = scene("mutex");
    assert_first_finding(&recording, &["worker", "a mutex", "on", "futex 0x", "update_table"]);
    // Other load can really take the CPU from the holder.
    let causes = recording.json(&[])["findings"][0]["causes"].take();
    let is_cpu = |reason: &str| ["runqueue", "preempted"].contains(&reason);
    assert!(causes.as_array().unwrap().iter().all(|it| is_cpu(it["reason"].as_str().unwrap())));
}

#[test]
fn a_lock_held_across_fsync_leads_to_the_file() {
    let words = ["a mutex", "save_order", "because", "[disk]", "orders.log", "write_log"];
    assert_first_finding(&scene_on_a_slow_disk("fsync"), &words);
}

#[test]
fn a_chain_of_three_leads_to_the_flusher() {
    let holder = ["a mutex", "commit_order", "because", "[condvar]", "await_flush"];
    let flusher = ["because flusher/", "[disk]", "orders.log", "fsync", "write_log"];
    assert_first_finding(&scene_on_a_slow_disk("chain"), &[&holder[..], &flusher].concat());
}

#[test]
fn a_client_of_a_slow_server_leads_into_the_server() {
    let client = ["client", "[network]", "socket to 127.0.0.1:", "call_backend"];
    let server = ["because", "backend", "slept", "slow_query"];
    assert_first_finding(&scene("server"), &[&client[..], &server].concat());
}

#[test]
fn a_full_pipe_leads_to_its_slow_reader() {
    let words = ["logger/", "a full pipe", "emit_logs", "because shipper/", "ship_slowly"];
    assert_first_finding(&scene("pipe"), &words);
}

#[test]
fn a_cpu_quota_is_told_from_competition() {
    let (_turn, cgroup) = (take_turn(), throttled_cgroup());
    let recording = record_running(&mut cgroup.enclose(workload("bottlenecks").arg("quota")));
    assert_first_finding(&recording, &["worker", "CPU quota [throttled]"]);
}

#[test]
fn a_noisy_neighbour_outside_the_recording_is_named() {
    let _turn = take_turn();
    let _neighbour = start(workload("bottlenecks").arg("neighbour"));
    let recording = record_running(workload("bottlenecks").arg("victim"));
    assert_first_finding(&recording, &["worker", "for a CPU", "lost to", "neighbour/"]);
}

#[test]
fn major_faults_are_found_with_the_code_that_takes_them() {
    assert_first_finding(&scene("faults"), &["scanner/", "[pagefault]", "scan_table"]);
}

#[test]
fn a_file_lock_is_named_with_what_its_holder_does() {
    let words = ["a file lock", "spool.lock", "lock_spool", "because", "rotate_logs"];
    assert_first_finding(&scene("flock"), &words);
}

#[test]
fn a_deadlock_from_before_the_recording_is_named_with_both_stacks() {
    let recording = scene("deadlock");
    for (thread, holder, function) in [
        ("debitor/", "held by creditor/", " debit\n"),
        ("creditor/", "held by debitor/", " credit\n"),
    ] {
        let waits = format!("└ {thread}");
        assert_first_finding(&recording, &["deadlock", &waits, holder, "mutex_lock", function]);
    }
}

#[test]
fn a_hang_leads_to_the_holder_that_never_wakes_anyone() {
    let waiters = ["4 threads", "a mutex", "not ended", "update_table", "held by  refresher/"];
    let holder = ["because refresher/", "[network]", "socket to 127.0.0.1:", "refresh_cache"];
    assert_first_finding(&scene("hang"), &[&waiters[..], &holder].concat());
}

#[test]
fn a_program_that_is_only_idle_yields_no_finding() {
    let recording = scene("idle");
    let (text, report) = (recording.report(&[]), recording.json(&[]));
    assert!(text.contains("No findings") && text.contains("51 threads"), "{text}");
    assert_eq!(report["findings"], serde_json::json!([]));
}
