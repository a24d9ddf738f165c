//! The sampler's clocks rest on CPUs that only strangers use.

use super::folded;
use crate::support::cgroup::Cgroup;
use crate::support::offcpud::Recorder;
use crate::support::process::{Process, run};
use crate::support::workload::workload;
use crate::support::{allowed_cpus, guest, holds_within};
use std::process::Command;
use std::time::Duration;

/// How long a recorder's clocks have run, by the kernel. Its other perf events count nothing.
fn time_of_clocks(recorder: &Process) -> Duration {
    let count = |event| {
        let mut count = [0; 8];
        rustix::io::read(event, &mut count).unwrap();
        Duration::from_nanos(u64::from_ne_bytes(count))
    };
    recorder.copy_descriptors("anon_inode:[perf_event]").into_iter().map(count).sum()
}

/// Whether every clock comes to rest while strangers run.
fn clocks_rest(recorder: &Process) -> bool {
    holds_within(Duration::from_secs(30), || {
        let before = time_of_clocks(recorder);
        for cpu in allowed_cpus() {
            run(Command::new("taskset").args(["-c", &cpu.to_string(), "true"])).succeeded();
        }
        !before.is_zero() && time_of_clocks(recorder) == before
    })
}

fn assert_clocks_rest_until_needed(by_cgroup: bool) {
    // A stranger that shares the target's slot keeps a clock running. That goes by their
    // addresses, so a target that it happens to stays alive, and the next one lies elsewhere.
    let mut unlucky = Vec::new();
    let (_cgroup, mut target, recorder) = loop {
        let cgroup = by_cgroup.then(Cgroup::v2);
        let target = Process::spawn(&mut workload("latecomer"));
        target.await_stdout("ready");
        let recorder = match &cgroup {
            Some(cgroup) => {
                cgroup.set("cgroup.procs", &target.pid().to_string());
                Recorder::start(&["-G", cgroup.argument()])
            }
            None => Recorder::attach(&target, &[]),
        };
        if clocks_rest(&recorder.process) {
            break (cgroup, target, recorder);
        }
        unlucky.push((target, cgroup));
        assert!(unlucky.len() < 4, "the clocks never rest");
    };

    target.go();
    target.await_stdout("done");
    let running = folded(&recorder.stop(), "--on-cpu");
    for function in ["on_the_first", "on_the_second"] {
        let share = running.under(function).total().div_duration_f64(running.total());
        assert!((0.25..0.75).contains(&share), "{function} has {share:.2} of\n{running}");
    }
}

#[test]
fn clocks_rest_while_the_target_sleeps_and_sample_it_when_it_comes() {
    assert_clocks_rest_until_needed(false);
    assert_clocks_rest_until_needed(true);
}

#[test]
fn clocks_rest_and_start_again_on_another_kernel() {
    guest::in_guest(&["latecomer"], || {
        assert_clocks_rest_until_needed(false);
    });
}
