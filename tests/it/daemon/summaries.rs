//! Windows that are too large for full detail.

use super::{QUICK, pause, start_hang_workload};
use crate::support::cgroup::Cgroup;
use crate::support::daemon::{Daemon, Home, files_ending};
use crate::support::past::{await_summaries, repeat_backwards};
use crate::support::process::Process;
use crate::support::workload::workload;
use jiff::Timestamp;
use serde_json::Value;
use std::io::Read;
use std::time::Duration;

/// The seconds recorded and stalled, and whether the answer says that it has less detail.
fn chart(daemon: &Daemon, since: Timestamp, until: Timestamp) -> (f64, f64, bool) {
    let mut answer = String::new();
    let target = format!("/stalls?since={since}&until={until}&steps=20");
    daemon.http.send(&target, &[]).read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    let chart: Value = serde_json::from_str(body).expect(&answer);
    let sum = |steps: &Value| -> f64 {
        steps.as_array().unwrap().iter().map(|it| it.as_f64().unwrap()).sum()
    };
    let stalled = chart["reasons"].as_object().unwrap().values().map(sum).sum();
    (sum(&chart["recorded"]), stalled, head.contains("less detail"))
}

#[test]
fn the_daemon_summarizes_the_history_that_it_finds_and_keeps_its_totals() {
    let (cgroup, home) = (Cgroup::v2(), Home::new(QUICK));
    let mut machine = workload("machine");
    machine.arg(cgroup.argument()).args(["2", "10", "15", "200"]);
    let crowd = Process::spawn(&mut cgroup.enclose(&machine));
    crowd.await_stdout("ready");
    let began = Timestamp::now();
    let daemon = Daemon::start(&mut home.command(&["-G", cgroup.argument()]));
    pause(1000);
    daemon.stop();
    let (ended, state) = (Timestamp::now(), home.path("state"));
    drop(crowd);

    // Copies of a few seconds lie so far apart that the daemon finds blocks of many.
    let hours = Duration::from_secs(2 * 3600);
    let copies = repeat_backwards(&state, hours, Duration::from_secs(100)) as f64;
    let target = start_hang_workload();
    let daemon = home.watch(&target);
    await_summaries(&state, Duration::from_secs(1));
    let (one, all) = (chart(&daemon, began, ended), chart(&daemon, began - 2 * hours, ended));
    assert_eq!((one.2, all.2), (false, true));
    for (of_one, of_all) in [(one.0, all.0), (one.1, all.1)] {
        assert!(of_one > 0.0 && (of_all / of_one / copies - 1.0).abs() < 0.001, "{one:?} {all:?}");
    }
    let segments = files_ending(&state, ".zst").0 + files_ending(&state, ".data").0;
    crate::support::wait_until("summaries count towards the size", || {
        let summaries = files_ending(&state.join("summaries"), ".zst").0;
        daemon.http.metric("offcpud_history_size_bytes", &[]) >= (segments + summaries) as f64
    });
    daemon.stop();
}
