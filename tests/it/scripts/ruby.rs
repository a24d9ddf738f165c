//! Ruby's frames, its GVL and its other waits.

use super::{Installed, checked, class_under, runners, start, watch};
use crate::support::folded::Folded;
use crate::support::process::wrapped;

const SCENES: &str = "scenes.rb";

fn system() -> Installed {
    Installed::system("ruby").with("--disable-gems")
}

fn assert_frames_are_its_own_backtraces(ruby: &Installed) {
    for scene in ["sleeps", "naps", "fiber"] {
        let stacks = watch(&mut ruby.scene(SCENES, scene)).assert_waits_follow_the_traces(2);
        // Each is called from C, and so has a call of the loop to itself.
        let blocks = ["block in steps", "block (2 levels) in steps"];
        for runner in stacks.lines.iter().flat_map(|stack| runners(stack, &blocks)) {
            assert!(runner.ends_with("vm_exec") || runner.contains("+0x"), "{runner}\n{stacks}");
        }
    }
    watch(&mut ruby.scene(SCENES, "spins")).assert_runs_in(&["<main>", "spins", "crunch"]);
}

fn assert_frames_outlast_yjit(ruby: &Installed) {
    let ruby = ruby.with("--yjit");
    watch(&mut ruby.scene(SCENES, "compiled")).assert_waits_follow_the_traces(1);
    watch(&mut ruby.scene(SCENES, "spins")).assert_runs_in(&["<main>", "spins", "crunch"]);
}

fn assert_the_gvl_is_told_from_a_sleep(ruby: &Installed) {
    // Before 3.3 a waiter times out to ask for the GVL. On another CPU, it can have it at once.
    let watched = watch(&mut wrapped(&["taskset", "-c", "0"], &ruby.scene(SCENES, "hog")));
    let recording = &watched.recording;
    assert_eq!(class_under(recording, "^tick"), "gil stall");
    let gvl = ["--format", "folded", "--wakers", "--reason", "gil", "--grep", "^tick"];
    let gvl = Folded::parse(&recording.report(&gvl));
    let by_holder = gvl.filter(|line| line.frames.iter().any(|it| it.starts_with("spins (")));
    assert!(gvl.total().as_millis() > 300 && !by_holder.lines.is_empty(), "{gvl}");
    assert!(recording.tally(&["--reason", "sleep", "--grep", "^tick"]).1 > 1);
    watched.assert_runs_in(&["hog", "crunch"]);
}

fn assert_waits_have_their_reasons(ruby: &Installed) {
    let classes = [
        ("wait_for_lock", "lock stall"),
        ("wait_for_work", "condvar idle"),
        ("wait_for_room", "condvar stall"),
        ("wait_for_signal", "condvar unclear"),
        ("wait_for_thread", "child idle"),
        ("wait_for_ever", "sleep unclear"),
    ];
    let library = [
        ("wait_for_monitor", "lock stall"),
        ("wait_for_reply", "network stall"),
        ("wait_for_client", "poll idle"),
    ];
    for (scene, classes) in
        [("waits", &classes[..]), ("handoffs", &classes[..2]), ("library", &library)]
    {
        let recording = watch(&mut ruby.scene(SCENES, scene)).recording;
        for (function, class) in classes {
            assert_eq!(class_under(&recording, function), *class, "{function} in {scene}");
        }
    }
}

#[test]
fn frames_are_rubys_own_backtraces() {
    assert_frames_are_its_own_backtraces(&system());
}

#[test]
fn frames_outlast_yjit() {
    assert_frames_outlast_yjit(&system());
}

#[test]
fn a_wait_for_the_gvl_is_told_from_the_sleep_before_it_and_is_ended_by_the_holder() {
    assert_the_gvl_is_told_from_a_sleep(&system());
}

#[test]
fn mutexes_queues_and_sleeps_have_their_reasons() {
    assert_waits_have_their_reasons(&system());
}

#[test]
fn scripts_at_one_address_keep_their_names() {
    for scene in ["evals", "forks"] {
        let mut scene = system().scene(SCENES, scene);
        super::assert_scripts_keep_their_names(&mut scene, |n| format!("(script{n}.rb:"));
    }
}

#[test]
fn matrix_every_version_has_its_own_backtraces_and_reasons() {
    let conda = |version| Installed::conda("ruby", version, "ruby");
    for (ruby, has_yjit) in [
        (conda("3.2"), false),
        (Installed::debian("trixie", "ruby3.3", "ruby3.3"), false),
        (conda("3.3"), true),
        (conda("3.4"), true),
        (conda("4.0.2"), true),
        (conda("4.0"), true),
    ] {
        println!("{ruby:?}");
        let ruby = ruby.with("--disable-gems");
        assert_frames_are_its_own_backtraces(&ruby);
        assert_the_gvl_is_told_from_a_sleep(&ruby);
        assert_waits_have_their_reasons(&ruby);
        if has_yjit {
            assert_frames_outlast_yjit(&ruby);
        }
    }
}

#[test]
fn matrix_every_unknown_version_is_refused_with_the_reason() {
    let old = start(&mut Installed::conda("ruby", "2.7", "ruby").scene(SCENES, "spins"));
    assert!(checked(&old).ends_with("it is not CRuby 3.1 to 4.0"));
}
