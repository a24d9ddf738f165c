//! JavaScript's frames in Node.

use super::{Installed, checked, class_under, has_line, runners, start, watch};
use crate::support::folded::Folded;
use crate::support::process::wrapped;

const SCENES: &str = "scenes.js";

fn assert_frames_are_its_own_backtraces(node: &Installed) {
    for scene in ["sleeps", "naps", "worker"] {
        let stacks = watch(&mut node.scene(SCENES, scene)).assert_waits_follow_the_traces(1);
        // Each has a machine frame of its own.
        let runners = runners(stacks.heaviest(), &["größe", "crowded", "doze"]);
        assert!(!runners.iter().any(has_line) && stacks.whole_share() > 0.99, "{stacks}");
    }
}

fn assert_optimized_functions_have_their_frames(node: &Installed) {
    let node = node.with("--no-turbo-inlining");
    let mut compiled = node.with("--allow-natives-syntax").scene(SCENES, "compiled");
    let folded = watch(&mut compiled).recording.folded();
    let source = std::fs::read_to_string(crate::support::repository("tests/workloads/scenes.js"));
    let frame = |name: &str| {
        let mut lines = source.as_ref().unwrap().lines();
        let line = lines.position(|line| line.starts_with(&format!("function {name}("))).unwrap();
        format!("{name} (scenes.js:{})", line + 1)
    };
    let naps = folded.under(&frame("compiled")).under(&frame("pause")).under(&frame("step"));
    assert!(naps.total().as_millis() > 300, "{folded}");
    assert_eq!(runners(naps.heaviest(), &["pause", "step"]), ["[anon]"; 2], "{naps}");
    watch(&mut node.scene(SCENES, "spins")).assert_runs_in(&["spins"]);
}

fn assert_only_a_synchronous_call_is_a_stall(node: &Installed) {
    let recording = watch(&mut node.scene(SCENES, "blocks")).recording;
    assert_eq!(class_under(&recording, "^readInput"), "pipe stall");
    let recording = watch(&mut node.scene(SCENES, "rests")).recording;
    let busy = recording.tally(&["--no-idle", "--reason", "condvar,poll,lock,other"]).0;
    assert!(busy.as_millis() < 100, "{}", recording.report(&["--stacks"]));
    assert!(recording.threads().len() >= 9);
}

#[test]
fn frames_are_v8s_own_backtraces() {
    assert_frames_are_its_own_backtraces(&Installed::system("node"));
}

#[test]
fn optimized_functions_have_their_frames() {
    assert_optimized_functions_have_their_frames(&Installed::system("node"));
}

#[test]
fn a_synchronous_call_is_a_stall_and_a_pool_without_work_is_idle() {
    assert_only_a_synchronous_call_is_a_stall(&Installed::system("node"));
}

#[test]
fn a_full_pool_is_never_idle_and_runs_what_fills_it() {
    let scene = Installed::system("node").scene(SCENES, "hashes");
    // Its threads are not to starve other tests.
    let recording =
        watch(&mut wrapped(&["nice", "-n", "10", "taskset", "-c", "0"], &scene)).recording;
    let running = Folded::parse(&recording.report(&["--format", "folded", "--on-cpu"]));
    let hashing = running.filter(|line| line.frames.iter().any(|it| it.contains("PBKDF2")));
    assert!(hashing.total() > running.total() / 2, "{running}");
    let pool = recording.json(&["--by", "thread", "--on-cpu", "--grep", "PBKDF2"]);
    // The main thread sets the jobs up, under the same name.
    let pool_threads = pool["rows"].as_array().unwrap().iter().filter(|it| it["tid"] != it["pid"]);
    let tids: Vec<_> = pool_threads.map(|it| it["tid"].to_string()).collect();
    assert_eq!(tids.len(), 4, "{pool:#}");
    assert_eq!(recording.tally(&["--tid", &tids.join(","), "--reason", "condvar"]).1, 0);
}

#[test]
fn scripts_at_one_address_keep_their_names_without_secrets() {
    let mut scene = Installed::system("node").with("--expose-gc").scene(SCENES, "evals");
    let folded = super::assert_scripts_keep_their_names(&mut scene, |n| format!("(script{n}.js"));
    assert!(!folded.to_string().contains("SECRET"), "{folded}");
}

#[test]
fn matrix_every_version_has_its_own_backtraces_and_reasons() {
    let debian = ["bookworm", "trixie"].map(|suite| Installed::debian(suite, "nodejs", "node"));
    let conda = ["18", "22", "24", "25", "26"].map(|it| Installed::conda("nodejs", it, "node"));
    for node in debian.iter().chain(&conda) {
        println!("{node:?}");
        assert_frames_are_its_own_backtraces(node);
        assert_optimized_functions_have_their_frames(node);
        assert_only_a_synchronous_call_is_a_stall(node);
    }
}

#[test]
fn matrix_every_unknown_version_is_refused_with_the_reason() {
    let old = start(&mut Installed::conda("nodejs", "16", "node").scene(SCENES, "spins"));
    assert!(checked(&old).contains("it is not Node 18"));
}
