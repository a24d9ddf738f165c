//! How `kernel` rules match. `tests/it/analysis/kernel_rules` tries each on real kernels.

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
