use crate::analysis::samples::{RECORDED, after, at, futex, profile, stack, thread, wait, waits};
use crate::analysis::{Filter, Finding, Graph, IdList, Profile, Reason, Verdict, findings};
use crate::model::{Pid, Thread, Wait};

const FUTEX: &str = "futex_wait";

/// Each finding as the innermost own frames along its chain, or as its deadlocked threads.
fn told(profile: &Profile) -> Vec<String> {
    let graph = Graph::new(profile);
    let site = |at: usize| graph.nodes[at].class().site.frames[0].name.to_string();
    let tell = |finding| match finding {
        Finding::Stall(stall) => {
            stall.root().chain.iter().map(|step| site(step.node)).collect::<Vec<_>>().join(" > ")
        }
        Finding::Deadlock(cycle) => {
            format!("{:?}", cycle.waits.iter().map(|it| it.thread.tid.0).collect::<Vec<_>>())
        }
    };
    findings(profile, &graph).into_iter().map(tell).collect()
}

/// Eight threads queue for a lock, and each is woken after so much of the holder's wait.
fn queue_behind(holder: &Wait, overlap: u64) -> impl Iterator<Item = Wait> {
    let lock = stack(FUTEX, "pthread_mutex_lock request worker");
    (10..18).map(move |tid| Wait {
        object: futex(0x10, None),
        waker: after(holder, overlap),
        ..waits(&thread(tid, "worker"), &lock, 9000)
    })
}

fn chain_to_fsync() -> Vec<Wait> {
    let sync = waits(&thread(2, "flusher"), &stack("do_fsync", "fsync flush"), 9000);
    let commit = stack(FUTEX, "pthread_cond_wait commit request worker");
    let holder = Wait { waker: after(&sync, 9000), ..waits(&thread(3, "worker"), &commit, 9500) };
    queue_behind(&holder, 1100).chain([holder.clone(), sync]).collect()
}

#[test]
fn a_chain_is_one_finding_that_ends_at_its_root() {
    assert_eq!(told(&profile(chain_to_fsync())), ["request > commit > flush"]);
}

#[test]
fn a_chain_holds_when_sampling_has_left_few_of_its_edges() {
    let thin = |mut wait: Wait| {
        if let Some(time) = wait.waker_time() {
            time.overlap /= 20;
        }
        Wait { sampled: true, ..wait }
    };
    assert_eq!(
        told(&profile(chain_to_fsync().into_iter().map(thin))),
        ["request > commit > flush"]
    );
}

#[test]
fn a_chain_leads_through_threads_that_the_filters_took_out() {
    let mut profile = profile(chain_to_fsync());
    profile.filter(&Filter { tids: vec![IdList(vec![10, 11])], ..Filter::default() });
    assert_eq!(profile.totals().time.as_secs(), 18);
    assert_eq!(told(&profile), ["request > commit > flush"]);
}

#[test]
fn an_idle_looking_wait_that_others_queue_behind_is_a_stall_and_its_pool_mates_stay_idle() {
    let event_loop = stack("ep_poll", "epoll_wait aeMain");
    let [holder, mate] = [2, 3].map(|tid| waits(&thread(tid, "loop"), &event_loop, 9000));
    let profile = profile(queue_behind(&holder, 1100).chain([holder.clone(), mate]));
    let of = |tid| profile.entries.iter().find(|entry| entry.thread.tid.0 == tid).unwrap();
    assert_eq!((of(2).class.verdict, of(3).class.verdict), (Verdict::Stall, Verdict::Idle));
    assert_eq!(told(&profile), ["request > aeMain"]);
}

#[test]
fn a_brief_sleep_between_critical_sections_is_not_blamed_for_the_queue() {
    let pause = waits(&thread(2, "worker"), &stack("hrtimer_nanosleep", "usleep think f"), 500);
    assert_eq!(told(&profile(queue_behind(&pause, 60).chain([pause.clone()]))), ["request"]);
}

#[test]
fn a_holders_long_wait_is_found_behind_its_brief_last_one() {
    let worker = |tid| thread(tid, "backend");
    let sync = |tid| waits(&worker(tid), &stack("do_fsync", "fsync commit"), 50);
    let client = |tid| waits(&worker(tid), &stack("tcp_recvmsg", "recv read_query"), 2400);
    let lock = |tid| Wait {
        waker: after(&sync((tid + 1) % 4), 150),
        ..waits(&worker(tid), &stack(FUTEX, "pthread_mutex_lock update"), 7500)
    };
    let profile = profile((0..4).flat_map(|tid| [lock(tid), client(tid), sync(tid)]));
    assert_eq!(told(&profile)[0], "update > read_query");
}

#[test]
fn workers_that_wait_for_a_paced_producer_are_no_finding() {
    let tick = waits(&thread(2, "ticker"), &stack("hrtimer_nanosleep", "usleep tick"), 9900);
    let take = stack(FUTEX, "pthread_cond_wait take worker");
    let worker = |tid| Wait { waker: after(&tick, 9000), ..waits(&thread(tid, "w"), &take, 9900) };
    assert_eq!(told(&profile([worker(3), worker(4), tick.clone()])), [""; 0]);
}

#[test]
fn a_parked_pool_is_idle_but_requests_that_hang_deeper_are_not() {
    for (user, verdict) in [
        ("pthread_cond_wait take worker", Verdict::Idle),
        ("pthread_cond_wait get_connection query request worker", Verdict::Unclear),
    ] {
        let parked = |tid| wait(&thread(tid, "w"), &stack(FUTEX, user), RECORDED);
        let profile = profile((2..6).map(|tid| Wait { open: true, ..parked(tid) }));
        assert!(profile.entries.iter().all(|entry| entry.class.verdict == verdict), "{user}");
    }
}

#[test]
fn a_nameless_futex_that_its_waiters_hand_on_is_a_lock() {
    let [a, b] = [2, 3].map(|tid| waits(&thread(tid, "w"), &stack(FUTEX, "syscall f"), 5000));
    let on_it =
        |own: &Wait, by| Wait { object: futex(8, None), waker: after(by, 0), ..own.clone() };
    let profile = profile([on_it(&a, &b), on_it(&b, &a)]);
    assert!(profile.entries.iter().all(|entry| entry.class.reason == Reason::Lock));
    assert_eq!(told(&profile), ["f"]);
}

#[test]
fn so_it_is_in_each_of_several_processes_of_one_program() {
    let of = |pid: u32, n: u32| {
        let thread = Thread { pid: Pid(pid), ..(*thread(10 * pid + n, "w")).clone() };
        waits(&thread.into(), &stack(FUTEX, "syscall f"), 5000)
    };
    let on_it = |(pid, n)| Wait {
        object: futex(u64::from(8 * pid), None),
        waker: after(&of(pid, 1 - n), 0),
        ..of(pid, n)
    };
    assert_eq!(told(&profile((1..4).flat_map(|pid| [(pid, 0), (pid, 1)]).map(on_it))), ["f"]);
}

#[test]
fn one_long_stall_is_a_finding_and_a_trickle_is_not() {
    let sync = stack("do_fsync", "fsync save");
    assert_eq!(told(&profile([wait(&thread(2, "a"), &sync, 150)])), ["save"]);
    assert_eq!(told(&profile([waits(&thread(2, "a"), &sync, 150)])), [""; 0]);
}

fn stuck(tid: u32, owner: u32, user: &str) -> Wait {
    let wait = wait(&thread(tid, "t"), &stack(FUTEX, user), RECORDED);
    Wait { open: true, object: futex(owner.into(), Some(owner)), ..wait }
}

#[test]
fn a_deadlock_is_its_cycle_and_not_those_who_queue_behind_it() {
    let (lock, behind) = ("pthread_mutex_lock transfer", "pthread_mutex_lock audit");
    let waits = [stuck(2, 3, behind), stuck(3, 4, lock), stuck(4, 5, lock), stuck(5, 3, lock)];
    assert_eq!(told(&profile(waits)), ["[3, 4, 5]", "audit > transfer"]);
}

#[test]
fn owners_count_only_under_a_mutexs_frames_and_in_waits_that_never_ended() {
    let lock = "pthread_mutex_lock transfer";
    assert_eq!(told(&profile([stuck(2, 2, lock)])), ["[2]"]);
    assert_eq!(told(&profile([stuck(2, 2, "pthread_cond_wait a b c")])), [""; 0]);
    assert_eq!(told(&profile([stuck(2, 2, "pthread_mutex_timedlock transfer")])), ["[2]"]);
    let long_ago = Wait { count: 0, time: at(3000), ..stuck(3, 2, lock) };
    assert_eq!(told(&profile([stuck(2, 3, lock), long_ago])), ["transfer"]);
}
