//! Which rules are built in, and how `kernel` rules match. `tests/it/analysis/kernel_rules` tries
//! each of those on real kernels.

use super::{PROGRAMS, Rules, Table};
use crate::analysis::samples::{stack, thread, wait};
use crate::analysis::{Class, Classifier, Reason, Verdict};
use crate::model::{State, Wait};

fn wait_in(kernel: &str) -> Wait {
    wait(&thread(1, "a"), &stack(kernel, ""), 1)
}

fn classify(wait: &Wait) -> Class {
    Classifier::default().classify(wait)
}

#[test]
fn a_clone_waits_for_its_child_only_where_it_sleeps_itself() {
    for primitive in [None, Some("wait_for_completion_state".into())] {
        let wait = Wait { primitive, ..wait_in("kernel_clone __do_sys_clone3") };
        assert_eq!(classify(&wait).reason, Reason::Child);
    }
    let copying = wait_in("dup_mmap copy_process kernel_clone __do_sys_clone3");
    assert_eq!(classify(&copying).reason, Reason::Other);
}

#[test]
fn a_kernel_thread_is_idle_only_in_its_main_loop() {
    assert_eq!(classify(&wait_in("kjournald2 kthread")).verdict, Verdict::Idle);
    let at_work = wait_in("jbd2_journal_commit_transaction kjournald2 kthread");
    assert_eq!(classify(&at_work).verdict, Verdict::Unclear);
}

#[test]
fn a_stopped_thread_keeps_the_words_of_a_rule_that_agrees() {
    let stopped_in = |kernel| classify(&Wait { state: State::Stopped, ..wait_in(kernel) });
    assert_eq!(stopped_in("__refrigerator get_signal").phrase(), "a frozen cgroup to be thawed");
    assert_eq!(stopped_in("hrtimer_nanosleep").phrase(), Reason::Stopped.phrase());
}

#[test]
fn a_pause_waits_for_a_signal_also_where_it_polls() {
    let wait = wait(&thread(1, "a"), &stack("do_sys_poll __arm64_sys_ppoll", "pause main"), 1);
    let class = classify(&wait);
    assert_eq!((class.reason, class.phrase()), (Reason::Sleep, "a signal"));
}

#[test]
fn the_rules_for_programs_have_no_fault_and_name_no_kernel_function() {
    let table = Table::parse(PROGRAMS).unwrap();
    assert!(table.rule.iter().all(|rule| rule.get_ref().kernel.is_empty()));
}

#[test]
fn without_program_rules_only_the_kernel_libc_and_runtimes_are_known() {
    let (all, fewer) = (Rules::default(), Rules::without_programs());
    let knows = |rules: &Rules, name| {
        !rules.naming_user(name).is_empty() || rules.is_plumbing(name) || rules.is_library(name)
    };
    for name in [
        "ProcSleep",
        "WaitLatch",
        "aeMain",
        "ngx_shmtx_lock",
        "libevent-2.1.so.7",
        "parking_lot::condvar::Condvar::wait_until_internal",
        "tokio::runtime::io::driver::Driver::turn",
    ] {
        assert!(knows(&all, name) && !knows(&fewer, name), "{name}");
    }
    for name in ["pthread_mutex_lock", "libc.so.6", "runtime.stopm", "Unsafe_Park", "take_gil"] {
        assert!(knows(&fewer, name), "{name}");
    }
    assert!(!fewer.naming_kernel("ep_poll").is_empty());
}
