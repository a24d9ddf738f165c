//! Which futex a thread waits on, and who holds it.

use super::ready;
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::{Process, in_pid_namespace};
use crate::support::wait_until;
use crate::support::workload::workload;
use rustix::process::Signal;

fn watch(process: &Process) -> Recording {
    Recorder::attach(process, &["-d", "700ms"]).finish()
}

#[test]
fn a_deadlock_with_timeouts_is_the_same_after_a_stop_and_a_continue() {
    let scene = ready("record/futexes", &["timed"]);
    let threads_in = |state: &str| {
        let threads = std::fs::read_dir(format!("/proc/{}/task", scene.pid())).unwrap().flatten();
        let statuses = threads.map(|thread| std::fs::read_to_string(thread.path().join("status")));
        statuses.filter(|status| status.as_ref().unwrap().contains(state)).count()
    };
    for stops in 0..2 {
        let report = watch(&scene).report(&[]);
        let deadlock = report.split("\n\n").find(|block| block.contains("eadlock"));
        let names_both = |it: &str| it.contains("left") && it.contains("right");
        assert!(deadlock.is_some_and(names_both), "after {stops} stops: {report}");
        scene.signal(Signal::STOP);
        wait_until("it has stopped", || threads_in("(stopped)") == 3);
        scene.signal(Signal::CONT);
        wait_until("it sleeps again", || threads_in("(sleeping)") == 3);
    }
}

#[test]
fn a_wait_on_a_list_of_futexes_has_its_object_whether_or_not_it_ends() {
    let mut scene = workload("record/futexes");
    let scene = Process::spawn(scene.arg("list"));
    // futex_waitv came with 5.16. Before that, the scene says so and exits.
    if rustix::system::uname().release().to_bytes().starts_with(b"5.10.") {
        scene.await_stderr("not implemented");
        return;
    }
    let address = scene.await_stdout("ready").replace("ready ", "");
    let recording = watch(&scene);
    for thread in ["lister", "napper"] {
        let report = recording.report(&["--by", "object", "--comm", thread, "--format", "json"]);
        assert!(report.contains(&address), "{thread} does not wait on {address}: {report}");
    }
}

/// Where a mutex has its owner, an arena has a flag, which reads as the first process of a container.
#[test]
fn the_lock_of_a_malloc_arena_has_no_owner() {
    let scene = Process::spawn(&mut in_pid_namespace(workload("record/futexes").arg("arena")));
    scene.await_stdout("ready");
    let report = watch(&scene).report(&["--comm", "starved"]);
    assert!(report.contains("malloc") && !report.contains("held by"), "{report}");
}
