use crate::analysis::Reason::*;
use crate::analysis::Verdict::{Idle, Stall, Unclear};
use crate::analysis::samples::{stack, thread, wait};
use crate::analysis::{Class, Classifier, Rules};
use crate::model::{Frame, Language, Object, Peer, State, Symbol, Turn, Wait};
use proptest::prelude::*;
use std::sync::Arc;

const FUTEX: &str = "futex_wait do_futex __x64_sys_futex";
const EPOLL: &str = "ep_poll do_epoll_wait __arm64_sys_epoll_pwait";

fn classify(rules: Rules, kernel: &str, user: &str) -> Class {
    Classifier::new(rules).classify(&wait(&thread(1, "a"), &stack(kernel, user), 1))
}

#[test]
fn outer_frames_tell_a_stall_from_idleness_under_one_system_call() {
    let latch = "epoll_wait WaitEventSetWait WaitLatch";
    for (kernel, user, reason, verdict) in [
        (EPOLL, "epoll_wait serve main".to_owned(), Poll, Unclear),
        (EPOLL, format!("{latch} ProcSleep LockAcquireExtended XactLockTableWait"), Lock, Stall),
        (EPOLL, format!("{latch} WalWriterMain AuxiliaryProcessMain PostmasterMain"), Poll, Idle),
        (EPOLL, format!("{latch} new_wait ExecScan PostgresMain PostmasterMain"), Poll, Unclear),
        (EPOLL, "epoll_wait WaitEventSetWait secure_read PostmasterMain".into(), Network, Unclear),
        ("do_fsync", "fdatasync XLogWrite WalWriterMain".into(), Disk, Stall),
        (EPOLL, "epoll_wait aeApiPoll aeProcessEvents aeMain".into(), Poll, Idle),
        (EPOLL, "poll slow_module call readQuery aeProcessEvents aeMain".into(), Poll, Unclear),
        (FUTEX, "pthread_cond_timedwait PyEval_RestoreThread".into(), Gil, Stall),
        (FUTEX, "pthread_cond_wait ObjectMonitor::EnterI".into(), Lock, Stall),
        (FUTEX, "pthread_cond_wait Unsafe_Park".into(), Condvar, Unclear),
        (EPOLL, "uv_run node::SyncProcessRunner::Run f node::SpinEventLoop".into(), Child, Stall),
        (EPOLL, "uv__io_poll uv_run node::SpinEventLoopInternal".into(), Poll, Idle),
        (FUTEX, "runtime.futex.abi0 runtime.notesleep runtime.stopm".into(), Condvar, Idle),
        (FUTEX, "<std::sys::sync::mutex::futex::Mutex>::lock_contended f".into(), Lock, Stall),
        ("filemap_fault handle_mm_fault tcp_recvmsg", "recv".into(), Pagefault, Stall),
    ] {
        let class = classify(Rules::default(), kernel, &user);
        assert_eq!((class.reason, class.verdict), (reason, verdict), "{user}");
    }
}

#[test]
fn a_site_is_the_programs_own_code_and_the_call_that_it_made() {
    let user = "__futex_abstimed_wait ___pthread_cond_wait take work start_thread clone3";
    let site = classify(Rules::default(), FUTEX, user).site;
    assert_eq!(site.call.as_deref(), Some("pthread_cond_wait"));
    assert_eq!(site.frames.iter().map(|own| &*own.name).collect::<Vec<_>>(), ["take", "work"]);
}

#[test]
fn a_light_lock_on_the_way_to_a_row_lock_is_not_called_one() {
    let what = |inner: &str| {
        let user = format!("{inner} LockAcquireExtended XactLockTableWait heap_update");
        classify(Rules::default(), FUTEX, &user).phrase().to_owned()
    };
    assert_eq!((&*what("ProcSleep"), &*what("LWLockAcquire")), ("a row lock", "an LWLock"));
}

#[test]
fn only_the_connecting_end_of_a_socket_awaits_a_reply() {
    for (local, remote, verdict) in [
        (40000, 5432, Stall),
        (5432, 40000, Unclear),
        (40000, 41001, Stall),
        (41001, 40000, Unclear),
    ] {
        let [local, remote] = [local, remote].map(|port| ([127, 0, 0, 1], port).into());
        let object = Some(Arc::new(Object::Socket(
            Peer::Inet { local, remote: Some(remote) },
            Turn::Unknown,
        )));
        let wait = Wait { object, ..wait(&thread(1, "a"), &stack("tcp_recvmsg", "recv"), 1) };
        assert_eq!(Classifier::default().classify(&wait).verdict, verdict, "{local}");
    }
}

#[test]
fn an_unknown_uninterruptible_wait_is_a_stall() {
    let wait = wait(&thread(1, "a"), &stack("some_driver_ioctl", "ioctl main"), 1);
    let class = Classifier::default().classify(&Wait { state: State::Uninterruptible, ..wait });
    assert_eq!((class.reason, class.verdict), (Other, Stall));
}

#[test]
fn added_rules_overrule_the_built_in_ones_however_the_file_was_saved() {
    let text =
        "\u{feff}[[rule]]\r\nuser\u{a0}= ' Pool::take* '\rwhen = 'LOCK'\r\nverdict = 'Idle'\r\n";
    let rules = Rules::default().extended(text).unwrap();
    let class = classify(rules.clone(), FUTEX, "pthread_mutex_lock Pool<Job>::take_next main");
    assert_eq!((class.reason, class.verdict), (Lock, Idle));
    assert_eq!(class.decided_by(), Some("Pool<Job>::take_next"));
    assert_eq!(classify(rules, "do_fsync", "fsync Pool::take").verdict, Stall);
}

#[test]
fn the_built_in_rules_have_no_fault() {
    Rules::default().extended(include_str!("../rules/builtin.toml")).unwrap();
}

#[test]
fn a_faulty_rule_is_named_with_its_line() {
    for (text, words) in [
        ("\n[[rule]]\nverdict = 'idle'", ["line 2", "`user` or `kernel`"]),
        ("[[rule]]\nuser = 'f'", ["line 1", "does nothing"]),
        ("[[rule]]\nuser = 'f'\nreason = 'mutex'", ["line 3", "condvar"]),
        ("[[rule]]\nuser = 'f'\nwhat = ''", ["line 1", "empty"]),
        ("[[rule]]\nusr = 'f'", ["line 2", "unknown field"]),
        ("[[rule]]\nuser = ['']\nverdict = 'idle'", ["line 2", "empty"]),
        ("[[rule]]\nuser = 'f'\nreason = 'throttled'", ["line 1", "scheduler"]),
    ] {
        let message = Rules::default().extended(text).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_rules_file_panics(
        text in r#"(\[\[rule\]\]\n|(user|kernel|when|depth|reason|what) = (1|-1|'é\*'|'lock'|\[\]|\[2\])\n|.){0,8}"#,
    ) {
        if let Ok(rules) = Rules::default().extended(&text) {
            classify(rules, "é", "é main");
        }
    }
}

#[test]
fn a_monitor_is_one_site_however_its_method_was_compiled() {
    for entry in ["InterpreterRuntime::monitorenter", "Runtime1::monitorenter"] {
        let native = format!("pthread_cond_wait ObjectMonitor::enter {entry}");
        let mut stack = Arc::unwrap_or_clone(stack(FUTEX, &native));
        let method = Symbol { name: "Shop.reserve".into(), file: None, line: None };
        stack.user.push(Arc::new(Frame::interpreted(Language("java".into()), [method].into())));
        let rules = Rules::default().extended("plumbing = ['*Runtime*', 'ObjectMonitor::*']");
        let site = Classifier::new(rules.unwrap()).site(&Arc::new(stack));
        assert_eq!(site.call.as_deref(), Some("ObjectMonitor::enter"));
    }
}
