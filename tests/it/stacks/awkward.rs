//! Places that are hard to unwind from. Unless a test says otherwise, it checks a first wait.

use super::{TRUNCATED, assert_chain, fibers, shipped, sleeps};
use crate::support::folded::{Folded, Line};
use crate::support::guest::in_guest;
use crate::support::offcpud::{Recording, record};
use crate::support::scratch;
use crate::support::workload::workload;
use std::process::Command;

const ON_SIGNAL_STACK: &str = "_start;*;main;on_signal_stack;raiser;kill;*;handler;inner;*";
const BOTH_LIBCS: [&str; 2] = ["gcc", "musl-gcc"];

fn run(compiler: &str, case: &str, count: u32) -> Recording {
    let (mut command, directory) =
        (Command::new(shipped("awkward.c").compiler(compiler).build()), scratch());
    record(&["--exact"], command.args([case, &count.to_string()]).current_dir(&directory))
}

fn first_sleep(compiler: &str, case: &str) -> Line {
    sleeps(&run(compiler, case, 1).folded()).heaviest().clone()
}

/// Checks a first wait, which user space unwinds, and later ones, which the kernel walks.
#[track_caller]
fn assert_every_sleep(compiler: &str, case: &str, pattern: &str) {
    let folded = sleeps(&run(compiler, case, 8).folded()).under("inner");
    assert!(folded.total().as_millis() >= 8 * 29, "{folded}");
    folded.lines.iter().for_each(|line| assert_chain(line, pattern));
}

#[test]
fn a_signal_handler_leads_back_to_what_it_interrupted() {
    for compiler in BOTH_LIBCS {
        assert_every_sleep(
            compiler,
            "in_signal",
            "_start;*;main;in_signal;raiser;kill;*;handler;inner;*",
        );
    }
}

#[test]
fn a_handler_on_its_own_stack_leads_back_too() {
    assert_every_sleep("gcc", "on_signal_stack", ON_SIGNAL_STACK);
}

#[test]
fn frames_of_varying_size_and_alignment_are_crossed() {
    for case in ["with_alloca", "over_aligned"] {
        assert_every_sleep("gcc", case, &format!("_start;*;main;{case};inner;*"));
    }
}

#[test]
fn frames_of_50_kib_with_absent_pages_are_crossed() {
    assert_every_sleep("gcc", "huge_frames", "_start;*;main;huge_frames;sparse;sparse;inner;*");
}

#[test]
fn a_stack_beyond_one_copy_is_truncated_until_its_rules_are_learned() {
    let folded = sleeps(&run("gcc", "beyond_one_copy", 40).folded());
    let pattern = format!("_start;*;main;beyond_one_copy;{}inner;*", "sparse;".repeat(6));
    assert_chain(folded.filter(Line::is_whole).heaviest(), &pattern);
    let first = folded.under(TRUNCATED);
    assert_eq!(first.heaviest().user()[..2], [TRUNCATED, "sparse"]);
}

#[test]
fn a_hundred_frames_are_whole_and_three_hundred_are_truncated() {
    assert_every_sleep(
        "gcc",
        "deep",
        &format!("_start;*;main;deep;{}inner;*", "recurse;".repeat(101)),
    );
    let folded = sleeps(&run("gcc", "too_deep", 8).folded());
    assert!(!folded.lines.is_empty());
    for line in &folded.lines {
        assert_eq!(line.user()[0], TRUNCATED);
        assert_eq!(line.user()[1..121], ["recurse"; 120]);
        assert!(line.has("inner") && !line.has("main"));
    }
}

#[test]
fn a_parent_is_unwound_from_inside_vfork_and_posix_spawn() {
    for compiler in BOTH_LIBCS {
        for case in ["in_vfork", "in_spawn"] {
            let in_clone = |line: &Line| line.kernel().contains(&"kernel_clone");
            let folded = run(compiler, case, 3).folded().thread("awkward").filter(in_clone);
            assert_chain(folded.heaviest(), &format!("_start;*;main;{case};*"));
            assert_eq!(folded.whole_share(), 1.0, "{folded}");
        }
    }
}

#[test]
fn a_coroutine_ends_where_its_stack_does() {
    assert_every_sleep("gcc", "in_coroutine", "coroutine;inner;*");
}

#[test]
fn a_page_fault_is_unwound_from_the_faulting_instruction() {
    let folded = run("gcc", "in_page_fault", 1).folded();
    let faults = folded.filter(|line| line.kernel().contains(&"handle_userfault"));
    assert_chain(faults.heaviest(), "_start;*;main;in_page_fault;toucher");
}

#[test]
fn generated_code_is_crossed_by_its_frame_pointer() {
    assert_every_sleep("gcc", "in_jit", "_start;*;main;in_jit;[anon];inner;*");
}

#[test]
fn generated_code_without_a_frame_pointer_is_truncated() {
    assert_eq!(first_sleep("gcc", "in_frameless_jit").user()[..3], [TRUNCATED, "[anon]", "inner"]);
}

#[test]
fn no_stack_bytes_reach_the_file() {
    let recording = run("gcc", "with_secret", 1);
    // The whole stack shows that the bytes were copied out and read.
    assert_chain(sleeps(&recording.folded()).heaviest(), "_start;*;main;with_secret;inner;*");
    let file = std::fs::read(&recording.path).unwrap();
    for part in b"SECRET-ON-STACK-".windows(8) {
        assert!(!file.windows(8).any(|bytes| bytes == part));
    }
}

#[test]
fn preempted_threads_are_unwound_from_any_instruction() {
    for compiler in BOTH_LIBCS {
        let command = Command::new(shipped("preempted.c").compiler(compiler).build());
        let folded = record(&["--exact"], &command).folded().thread("preempted");
        let busy: Folded = folded.under("busy");
        assert!(busy.lines.len() > 10, "{folded}");
        for line in &busy.lines {
            let user = line.user();
            let end = user.iter().position(|&name| name == "busy").unwrap();
            let outer = Line { frames: line.frames[..=end].to_vec(), ..line.clone() };
            assert_chain(&outer, "_start;*;main;busy");
        }
        // The vDSO's function has the name of libc's, or none.
        let is_clock = |name: &&&str| name.contains("clock_gettime") || name.contains("vdso");
        let in_vdso = busy.filter(|line| line.user().iter().filter(is_clock).count() >= 2);
        assert!(!in_vdso.lines.is_empty(), "{folded}");
        let whole = folded.filter(Line::is_whole).lines.len();
        assert!(whole * 10 >= folded.lines.len() * 9, "{folded}");
    }
}

#[test]
fn processes_that_live_5_ms_have_whole_stacks() {
    let mut command = Command::new("sh");
    command.args(["-c", "for _ in $(seq 50); do $0 1 5; done"]).arg(shipped("sleeper.c").build());
    let folded = sleeps(&record(&[], &command).folded());
    assert!(folded.total().as_millis() >= 50 * 4, "{folded}");
    folded.lines.iter().for_each(|line| assert_chain(line, "_start;*;main;outer;inner;*"));
}

#[test]
fn a_guest_kernel_walks_and_copies_stacks_too() {
    in_guest(&["awkward", "fibers/switchers"], || {
        let recording = record(&["--exact"], workload("awkward").args(["on_signal_stack", "8"]));
        let folded = sleeps(&recording.folded());
        assert!(folded.total().as_millis() >= 8 * 29, "{folded}");
        folded.lines.iter().for_each(|line| assert_chain(line, ON_SIGNAL_STACK));
        fibers::assert_every_style(workload("fibers/switchers"));
    });
}
