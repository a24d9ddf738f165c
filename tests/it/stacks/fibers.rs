//! Stacks that coroutine libraries make: whole at their own root, and only there.

use super::{TRUNCATED, assert_chain, shipped};
use crate::support::daemon::Home;
use crate::support::folded::{Folded, Line};
use crate::support::offcpud::{Recorder, record};
use crate::support::process::Process;
use crate::support::workload::Workload;
use crate::support::{repository, wait_until};
use std::process::Command;

const SWITCHERS: &str = "fibers/switchers.c";

/// The styles of `switchers.c`, and the callers of `work` in its source.
const STYLES: [(&str, &str); 12] = [
    ("zero", "looping"),
    ("label", "returning"),
    ("label_linked", "leaving"),
    ("function", "returning"),
    ("garbage", "leaving"),
    ("garbage_loop", "looping"),
    ("garbage_deep", "deep;roomy;roomy"),
    ("no_slot", "aligning"),
    ("trap", "call_and_trap;leaving"),
    ("leave", "call_and_leave;returning"),
    ("tables", "call_with_tables;leaving"),
    ("linked", "call_linked;leaving"),
];

fn style_names() -> Vec<&'static str> {
    STYLES.iter().map(|&(style, _)| style).collect()
}

/// A first wait, which user space unwinds, and later ones, which the kernel walks.
fn record_sleeps(mut program: Command, count: u32, styles: &[&str]) -> Folded {
    record(&["--exact"], program.args(["30", &count.to_string()]).args(styles)).folded()
}

fn record_one_endless_sleep(mut program: Command, styles: &[&str]) -> Folded {
    let process = Process::spawn(program.args(["3600000", "1"]).args(styles));
    process.await_stdout("ready");
    Recorder::attach(&process, &["--duration", "300ms"]).finish().folded()
}

/// The sleeps of a style's thread, of which there must be some.
#[track_caller]
fn sleeps_of(folded: &Folded, style: &str) -> Vec<Line> {
    let sleeps = super::sleeps(&folded.thread(style)).lines;
    assert!(!sleeps.is_empty(), "{style} is not in\n{folded}");
    sleeps
}

#[track_caller]
fn assert_roots(folded: &Folded, styles: &[(&str, &str)]) {
    for (style, callers) in styles {
        for line in sleeps_of(folded, style) {
            assert_chain(&line, &format!("{callers};work;inner;*"));
        }
    }
    // Its return address is the very word that the styles with garbage have.
    for line in sleeps_of(folded, "damaged") {
        assert_eq!(line.user()[..3], [TRUNCATED, "damaging", "work"]);
    }
}

#[track_caller]
pub fn assert_every_style(switchers: Command) {
    let styles = [&style_names()[..], &["damaged"]].concat();
    assert_roots(&record_sleeps(switchers, 20, &styles), &STYLES);
}

#[test]
fn every_style_is_whole_with_and_without_frame_pointers() {
    for build in [shipped(SWITCHERS), Workload::new(SWITCHERS)] {
        assert_every_style(Command::new(build.build()));
    }
}

#[test]
fn without_tables_all_but_garbage_are_whole() {
    let build = shipped(SWITCHERS).flags(&["-fno-asynchronous-unwind-tables"]).build();
    let mut styles = STYLES.to_vec();
    styles.retain(|(style, _)| !style.starts_with("garbage") && *style != "no_slot");
    let names: Vec<_> = styles.iter().map(|&(style, _)| style).chain(["damaged"]).collect();
    assert_roots(&record_sleeps(Command::new(build), 8, &names), &styles);
}

#[test]
fn every_style_is_whole_in_a_thread_that_sleeps_throughout() {
    let styles = [&style_names()[..], &["damaged", "vast"]].concat();
    let folded = record_one_endless_sleep(Command::new(shipped(SWITCHERS).build()), &styles);
    assert_roots(&folded, &STYLES);
    assert_eq!(sleeps_of(&folded, "vast")[0].user()[..2], [TRUNCATED, "vast"]);
}

#[test]
fn a_root_beyond_one_copy_is_found_by_later_waits() {
    let folded = record_sleeps(Command::new(shipped(SWITCHERS).build()), 20, &["vast"]);
    assert_chain(folded.under("inner").filter(Line::is_whole).heaviest(), "vast;work;inner;*");
}

#[test]
fn the_kernel_finds_every_root_without_a_copy() {
    for build in [shipped(SWITCHERS), Workload::new(SWITCHERS)] {
        let mut switchers = Command::new(build.build());
        let process = Process::spawn(switchers.args(["10", "1000000"]).args(style_names()));
        let home = Home::new("capture.interval = \"1s\"");
        let daemon = home.watch(&process);
        let counts = || {
            let names = ["offcpud_captured_waits_total", "offcpud_stack_copies_total"];
            names.map(|name| daemon.http.metric(name, &[]))
        };
        // A style that needs copies takes a twelfth. A preemption at a new place may take one too.
        let mut before = counts();
        wait_until("300 waits take next to no copy", || {
            let now = counts();
            let (stacks, copies) = (now[0] - before[0], now[1] - before[1]);
            if stacks < 300.0 {
                return false;
            }
            before = now;
            copies < stacks / 50.0
        });
        assert!(counts()[1] > 0.0, "copies are not counted");
    }
}

/// Asserts that the waits under `function` are whole, in short sleeps and in an endless one.
/// Returns their stacks.
#[track_caller]
fn assert_whole(program: impl Fn() -> Command, function: &str) -> Vec<Line> {
    let mut lines = Vec::new();
    for folded in [record_sleeps(program(), 8, &[]), record_one_endless_sleep(program(), &[])] {
        let is_sleep = |line: &Line| line.time.as_millis() >= 25 && line.has(function);
        let sleeps = folded.filter(is_sleep);
        assert!(sleeps.total().as_millis() >= 200, "{folded}");
        assert_eq!(sleeps.whole_share(), 1.0, "{sleeps}");
        assert!(sleeps.under("_start").lines.is_empty(), "it is no coroutine:\n{sleeps}");
        lines.extend(sleeps.lines);
    }
    lines
}

fn script(interpreter: &str, file: &str) -> Command {
    let mut command = Command::new(interpreter);
    command.arg(repository("tests/workloads/fibers").join(file));
    command
}

#[test]
fn a_fiber_of_boost_context_begins_at_its_entry() {
    let link = ["-Wl,--no-as-needed", "-lboost_context"];
    let program = shipped("fibers/boost.cpp").flags(&link).build();
    for line in assert_whole(|| Command::new(&program), "inner") {
        assert!(line.user()[0].contains("fiber_entry"), "{line:?}");
    }
}

#[test]
fn a_fiber_of_ruby_is_whole() {
    assert_whole(|| script("ruby", "fibers.rb"), "rb_vm_invoke_proc");
}

/// libcoro plants `abort`, which in glibc follows another function's last call.
#[test]
fn a_coroutine_of_perl_begins_in_its_library() {
    for line in assert_whole(|| script("perl", "coro.pl"), "perl_run") {
        let root = line.user()[0];
        assert!(root.starts_with("State.so+") || root.contains("coro_init"), "{line:?}");
    }
}
