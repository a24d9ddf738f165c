//! `offcpud serve`.

mod access;
mod changes;
mod crowd;
mod disks;
mod history;
mod incidents;
mod metrics;
mod priority;
mod profiles;
mod stores;
mod summaries;
mod systemd;
mod windows;

use crate::support::process::Process;
use crate::support::workload::{Measured, workload};
use std::time::Duration;

/// Drains as often as a daemon can.
const QUICK: &str = "capture.interval = \"1s\"\n";

fn start_hang_workload() -> Process {
    let target = Process::spawn(&mut workload("hang"));
    target.await_stdout("ready");
    target
}

/// Makes that workload hang while `meanwhile` runs. Returns the wait that it measured.
fn hang(target: &mut Process, meanwhile: impl FnOnce()) -> Duration {
    target.go();
    target.await_stdout("hanging");
    meanwhile();
    target.go();
    Measured::labelled(&target.await_stdout("waited"), "hang").waited
}

fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}
