//! A daemon on a machine with thousands of threads.

use crate::support::cgroup::Cgroup;
use crate::support::daemon::{Daemon, Home};
use crate::support::process::Process;
use crate::support::workload::workload;
use crate::support::{assert_within, wait_until};
use std::time::Duration;

const THREADS: u32 = 4000;

#[test]
fn drains_grow_apart_and_routine_sleeps_are_summed_but_no_time_is_lost() {
    let (cgroup, home) = (Cgroup::v2(), Home::new(""));
    let mut crowd = workload("machine");
    crowd.args([cgroup.argument(), "1", &THREADS.to_string(), "0"]);
    let crowd = Process::spawn(&mut cgroup.enclose(&crowd));
    crowd.await_stdout("ready");
    let daemon = Daemon::start(&mut home.command(&["-G", cgroup.argument()]));
    let last_drain = || daemon.http.metric("offcpud_last_drain_timestamp_seconds", &[]);
    let next_drain = |_| {
        let last = last_drain();
        wait_until("a drain", || last_drain() != last);
        last_drain()
    };
    let [_, second, third] = [0, 1, 2].map(next_drain);
    assert!(third - second > 3.9, "a millisecond for each thread: {}", third - second);

    let json = |query: &str| -> serde_json::Value {
        let answer = daemon.http.get(&format!("/profile?format=json&wall&by=reason&{query}"));
        serde_json::from_slice(&answer.bytes()).unwrap()
    };
    let seconds = |value: &serde_json::Value| Duration::from_secs_f64(value.as_f64().unwrap());
    let whole = json("since=1h");
    let lives = seconds(&whole["recording"]["seconds"]) * (THREADS + 1);
    assert_within(0.1, seconds(&whole["totals"]["seconds"]), lives, "all lives");

    // A tenth of the threads sleep for a second or so, over and over.
    let window = json("since=6s&until=2s");
    assert_within(
        2.0,
        seconds(&window["totals"]["seconds"]),
        Duration::from_secs(4) * THREADS,
        "a window",
    );
    assert!(seconds(&window["totals"]["estimated_seconds"]) > Duration::from_secs(100), "{window}");
    daemon.stop();
}
