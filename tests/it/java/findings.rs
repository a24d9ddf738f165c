//! Ordinary incidents, each explained by the report.

use super::{assert_first_finding, methods, watch};
use crate::support::folded::Folded;
use crate::support::java::Jdk;
use crate::support::offcpud::Recording;

fn recorded(jdk: &Jdk, line: &str) -> Recording {
    watch(jdk, line, &["-d", "700ms"])
}

fn assert_deadlock(recording: &Recording, threads: &str, method: &str) {
    let report = recording.report(&[]);
    let first = report.split("\n\n").find(|block| block.starts_with("1. deadlock"));
    let first = first.unwrap_or_else(|| panic!("{report}"));
    for side in ["left", "right"] {
        assert!(first.contains(&format!("held by {threads}-to-the-{side}")), "{report}");
    }
    assert!(first.matches(method).count() >= 2, "{report}");
}

fn assert_locks_lead_to_their_owners(jdk: &Jdk) {
    assert_deadlock(&recorded(jdk, "Scenes monitors"), "transfers", "Scenes.transfer (");
    assert_deadlock(&recorded(jdk, "Scenes locks"), "bookings", "Scenes.book (");
    let logger = ["order-request-worker-*", "[lock]", "Scenes.audit (", "a full pipe"];
    assert_first_finding(&recorded(jdk, "Scenes logger"), &logger);
}

#[test]
fn locks_of_both_kinds_lead_to_their_owners() {
    assert_locks_lead_to_their_owners(&Jdk::debian());
}

#[test]
fn matrix_every_version_has_locks_that_lead_to_their_owners() {
    Jdk::conda().iter().for_each(assert_locks_lead_to_their_owners);
}

#[test]
fn the_waits_of_java_util_concurrent_have_their_reasons() {
    let recording = recorded(&Jdk::debian(), "Scenes waits");
    for (reason, expected) in [("lock", 3), ("child", 1), ("condvar", 2)] {
        let folded = Folded::parse(&recording.report(&["--format", "folded", "--reason", reason]));
        let named = folded.filter(|line| line.comm.starts_with(reason));
        assert_eq!(named.lines.len(), expected, "{folded}");
    }
    assert!(recording.report(&[]).contains("room in a full queue"));
}

/// Long enough for the first pause, whose purpose may not be known, to be a small part.
fn recorded_pauses(jdk: &Jdk, line: &str) -> Recording {
    watch(jdk, line, &["-d", "2s"])
}

/// The share of a thread's time at safepoints that is put down to collections.
fn share_of_collections(recording: &Recording) -> f64 {
    let folded = Folded::parse(&recording.report(&["--format", "folded", "--reason", "stopped"]));
    // Its few allocations wait for the heap's lock, which is no safepoint.
    let pauses = folded.thread("bystander");
    let pauses = pauses.filter(|line| !methods(line).is_empty() && !line.has("VMThread::execute"));
    pauses.under("[garbage collection]").total().div_duration_f64(pauses.total())
}

fn assert_pauses_say_what_they_were_for(jdk: &Jdk) {
    let heap = recorded_pauses(jdk, "-Xmx32m -XX:+UseSerialGC Scenes heap");
    assert_first_finding(&heap, &["allocating-worker-*", "a garbage collection"]);
    assert!(share_of_collections(&heap) > 0.95, "{}", heap.folded().thread("bystander"));
    let dumps = recorded(jdk, "-Xms1g -Xmn900m -XX:+UseSerialGC Scenes dumps");
    assert!(share_of_collections(&dumps) < 0.05, "{}", dumps.folded().thread("bystander"));
}

#[test]
fn a_pause_says_whether_it_was_for_a_collection() {
    assert_pauses_say_what_they_were_for(&Jdk::debian());
    let heap = recorded_pauses(&Jdk::debian(), "-Xmx32m -XX:+UseG1GC Scenes heap");
    assert!(share_of_collections(&heap) > 0.9, "{}", heap.folded().thread("bystander"));
}

#[test]
fn matrix_every_version_says_what_a_pause_was_for() {
    Jdk::conda().iter().for_each(assert_pauses_say_what_they_were_for);
}

/// The names of the threads with over half a second of blocked time that is not idle.
pub fn not_idle(recording: &Recording) -> Vec<String> {
    let folded = Folded::parse(&recording.report(&["--format", "folded", "--no-idle"]));
    let long = folded.lines.into_iter().filter(|line| line.time.as_millis() > 500);
    long.map(|line| line.comm).collect()
}

fn assert_pools_and_the_jvms_own_threads_are_idle(jdk: &Jdk) {
    let recording = watch(jdk, "-XX:+UseG1GC Scenes idle", &["-d", "1s"]);
    // It reads its input.
    assert_eq!(not_idle(&recording), ["main"], "{}", recording.report(&[]));
    assert!(recording.folded().thread("pool-1-thread-4").total().as_millis() > 900);
}

#[test]
fn pools_and_the_jvms_own_threads_are_idle() {
    assert_pools_and_the_jvms_own_threads_are_idle(&Jdk::debian());
}

#[test]
fn matrix_every_version_has_idle_pools() {
    Jdk::conda().iter().for_each(assert_pools_and_the_jvms_own_threads_are_idle);
}
