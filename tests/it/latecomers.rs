//! The steps of a late enrolment, run in the kernel around a switch that no hook sees.

use crate::support::process::Process;
use crate::support::{bpf, wait_until};
use libbpf_rs::{Iter, Object};
use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use std::io::Read;
use std::process::Command;
use std::time::Duration;

const STOPPED: u64 = 3;

/// What the programs know of this thread's child.
#[derive(Debug, Default, PartialEq)]
struct Child {
    is_waiting: bool,
    state: u64,
    since: Duration,
    ran: Duration,
    unseen_switches: u64,
    needs_another_pass: bool,
}

fn step(object: &Object, name: &str) -> Child {
    let link = bpf::attach(object, name);
    let mut bytes = Vec::new();
    Iter::new(&link).unwrap().read_to_end(&mut bytes).unwrap();
    let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
    Child {
        is_waiting: word(0) != 0,
        state: word(1),
        since: Duration::from_nanos(word(2)),
        ran: Duration::from_nanos(word(3)),
        unseen_switches: word(4),
        needs_another_pass: word(5) != 0,
    }
}

fn spinner() -> Process {
    Process::spawn(Command::new("sh").args(["-c", "while :; do :; done"]))
}

fn read(process: &Process, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{file}", process.pid())).unwrap()
}

fn stop(process: &Process) {
    process.signal(Signal::STOP);
    wait_until("it has left its CPU", || {
        read(process, "stat").contains(") T ") && !read(process, "syscall").starts_with("running")
    });
}

#[test]
fn a_thread_that_falls_asleep_while_it_is_enrolled_waits_from_then_on() {
    const STINT: Duration = Duration::from_millis(50);
    let (object, spinner, mut first) = (bpf::load("unseen"), spinner(), Child::default());
    let cpu_time = || {
        Duration::from_nanos(
            read(&spinner, "schedstat").split(' ').next().unwrap().parse().unwrap(),
        )
    };
    wait_until("it is found on a CPU", || {
        first = step(&object, "first_pass");
        !first.is_waiting
    });
    assert!(first.needs_another_pass && first.unseen_switches > 0, "{first:?}");

    let before = cpu_time();
    wait_until("it has run on", || cpu_time() > before + STINT);
    stop(&spinner);
    let asleep_at = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap();
    std::thread::sleep(4 * STINT);

    let second = step(&object, "second_pass");
    assert_eq!((second.is_waiting, second.state), (true, STOPPED));
    // The kernel's count of CPU time was up to a tick old in the first pass.
    assert!((first.since + STINT..asleep_at + STINT).contains(&second.since), "{second:?}");
    assert_eq!(second.ran - first.ran, second.since - first.since);
}

#[test]
fn the_second_pass_leaves_a_wait_alone_that_is_open_or_has_just_ended() {
    let (object, spinner) = (bpf::load("unseen"), spinner());
    stop(&spinner);
    for steps in [&["first_pass"][..], &["first_pass", "stamp_a_return"]] {
        let before = steps.iter().fold(Child::default(), |_, name| step(&object, name));
        assert_eq!(before.is_waiting, steps.len() == 1);
        assert_eq!(step(&object, "second_pass"), before);
    }
}
