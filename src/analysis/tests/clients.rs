use crate::analysis::samples::{RECORDED, after, at, script_stack, stack, thread, wait, waits};
use crate::analysis::{Basis, Finding, Graph, Profile, ProfileBuilder, Verdict, findings};
use crate::model::period::tests::period;
use crate::model::{
    Ending, Endpoint, Limit, Listener, Object, Peer, Pid, Resource, Running, Sight, Sighting,
    Stack, State, Survey, Thread, Turn, Update, Wait, WakerTime,
};
use crate::render::story::{Status, cause_label, lead};
use proptest::prelude::*;
use std::sync::Arc;
use std::time::Duration;

const SPAN: Duration = Duration::from_millis(RECORDED);

fn port() -> Endpoint {
    Endpoint::Inet { address: ([0; 4], 80).into(), network: 1 }
}

fn socket(turn: Turn) -> Option<Arc<Object>> {
    let (local, remote) = (([10, 0, 0, 1], 80).into(), Some(([10, 0, 0, 9], 443).into()));
    Some(Arc::new(Object::Socket(Peer::Inet { local, remote }, turn)))
}

/// A server with so many such connections on average, during this share of the looks.
fn served(sight: Sight, mean: f64, persistence: f64, waits: Vec<Wait>) -> Profile {
    surveyed(survey(sight, mean, persistence), waits, Vec::new())
}

fn survey(sight: Sight, mean: f64, persistence: f64) -> Survey {
    let (time, oldest) = (SPAN.mul_f64(mean), Duration::from_millis(300));
    Survey {
        span: SPAN,
        looks: 100,
        listeners: [Listener { pid: Pid(1), at: port() }].into(),
        sightings: vec![Sighting {
            sight,
            pid: Pid(1),
            process: "app".into(),
            at: port(),
            time,
            oldest,
        }],
        backlogs: vec![(port(), SPAN.mul_f64(persistence))],
        ..Survey::default()
    }
}

fn surveyed(survey: Survey, waits: Vec<Wait>, running: Vec<Running>) -> Profile {
    let mut builder = ProfileBuilder::default();
    running.into_iter().for_each(|it| builder.add(&Update::Running(it)));
    builder.add(&Update::Survey(survey.into()));
    period(0, RECORDED, waits).into_stream().for_each(|update| builder.add(&update));
    builder.finish()
}

fn hung(tid: u32, kernel: &str, user: &str) -> Wait {
    Wait {
        open: true,
        time: at(RECORDED),
        ..wait(&thread(tid, "w"), &stack(kernel, user), RECORDED)
    }
}

/// Four requests hang deep in the program, beside an idle pool.
fn hang() -> Vec<Wait> {
    let request =
        |tid| hung(tid, "futex_wait", "pthread_cond_wait lock_row update query serve run");
    let idle = |tid| hung(tid, "futex_wait", "pthread_cond_wait pop take run");
    (2..6).map(request).chain((10..30).map(idle)).collect()
}

/// The innermost own frames along the first finding's chain, and how its last link was found.
fn first(profile: &Profile) -> Option<(String, Basis)> {
    let graph = Graph::new(profile);
    let Finding::Stall(stall) = findings(profile, &graph).into_iter().next()? else { panic!() };
    let sites =
        stall.root().chain.iter().map(|step| step.part.class().site.frames[0].name.to_string());
    Some((sites.collect::<Vec<_>>().join(" > "), stall.root().last().basis))
}

#[test]
fn waiting_clients_are_put_down_to_the_deepest_threads_and_a_hiccup_to_none() {
    assert_eq!(first(&served(Sight::Unanswered, 4.0, 1.0, hang())).unwrap().0, "lock_row");
    let quiet = served(Sight::Unanswered, 0.9, 0.05, hang());
    assert_eq!(first(&quiet), None);
    assert!(quiet.entries.iter().all(|entry| entry.class.verdict == Verdict::Idle));
}

#[test]
fn a_queue_that_nobody_wakes_is_guessed_to_be_behind_a_silent_client() {
    let holder =
        Wait { object: socket(Turn::NextRequest), ..hung(7, "tcp_recvmsg", "recv read serve run") };
    let profile = served(Sight::Unanswered, 4.0, 1.0, [hang(), vec![holder]].concat());
    assert_eq!(first(&profile), Some(("lock_row > serve".to_owned(), Basis::Silent)));
}

#[test]
fn a_long_accept_queue_makes_no_worker_of_a_main_thread() {
    let mut survey = survey(Sight::Unanswered, 2.0, 1.0);
    let queue = Sighting { sight: Sight::Queued, time: SPAN * 4, ..survey.sightings[0].clone() };
    survey.sightings.push(queue);
    let request = |tid| hung(tid, "hrtimer_nanosleep", "usleep retry query serve work run");
    let main = hung(1, "futex_wait", "pthread_cond_wait wait join serve main");
    let profile = surveyed(survey, vec![main, request(2), request(3)], Vec::new());
    assert_eq!(Graph::new(&profile).full_pool(&profile.demands[0]), Some(2));
}

#[test]
fn workers_that_only_compute_are_at_home_where_they_wait() {
    let rest = |tid| waits(&thread(tid, "w"), &stack("futex_wait", "pthread_cond_wait run"), 5000);
    let work = |tid| {
        let Wait { thread, cgroup, time, duration, .. } = rest(tid);
        let stack = stack("", "compare filter search serve run");
        Running { thread, cgroup, stack, time, cpu: 0, duration, samples: 500 }
    };
    let survey = survey(Sight::Unanswered, 1.0, 1.0);
    let profile = surveyed(survey, vec![rest(2), rest(3)], vec![work(2), work(3)]);
    assert_eq!(profile.totals().stall, Duration::ZERO);
    let causes = Graph::new(&profile).causes_for(&profile.demands[0]);
    assert_eq!((causes.roots.len(), causes.roots[0].share), (1, 1.0));
}

#[test]
fn work_that_divides_into_steps_is_named_beside_its_largest_step() {
    let cause = |steps: &[(&str, u64)]| {
        let home = waits(&thread(2, "w"), &stack("futex_wait", "pthread_cond_wait run"), 100);
        let step = |&(frames, millis): &(&str, u64)| {
            let Wait { thread, cgroup, time, .. } = home.clone();
            let stack = stack("", &format!("{frames} job serve run"));
            let duration = Duration::from_millis(millis);
            Running { thread, cgroup, stack, time, cpu: 0, duration, samples: 500 }
        };
        let (survey, running) = (survey(Sight::Unanswered, 1.0, 1.0), steps.iter().map(step));
        let profile = surveyed(survey, vec![home.clone()], running.collect());
        let graph = Graph::new(&profile);
        let causes = graph.causes_for(&profile.demands[0]);
        let label = cause_label(&graph, &causes.roots[0], &Default::default());
        label.split_once(" running ").unwrap().1.to_owned()
    };
    let two = "`round` under `digest`";
    let in_steps = [("round digest finish derive", 5500), ("reset derive", 4000)];
    assert_eq!(cause(&in_steps), format!("{two} under `derive`"));
    assert_eq!(cause(&[("round digest finish derive", 9000), ("reset derive", 500)]), two);
    assert_eq!(cause(&[("round digest derive", 5500), ("copy digest derive", 4000)]), two);
    assert_eq!(cause(&[("round digest finish derive", 5500), ("render", 4000)]), two);
}

#[test]
fn a_queue_behind_an_outsiders_file_lock_is_explained_though_its_members_wake_each_other() {
    let object = Some(Arc::new(Object::File { path: "/db".into() }));
    let place = stack("locks_lock_inode_wait __do_sys_flock", "flock save serve run");
    let own = |tid| Wait { object: object.clone(), ..wait(&thread(tid, "w"), &place, 9000) };
    let queue = (3..9).map(|tid| Wait { waker: after(&own(tid - 1), 8999), ..own(tid) });
    let queue: Vec<_> = queue.chain([own(2)]).collect();
    let running = queue.iter().cloned().map(|Wait { thread, cgroup, time, .. }| {
        let (stack, duration) = (stack("", "save serve run"), Duration::from_millis(1));
        Running { thread, cgroup, stack, time, cpu: 0, duration, samples: 1 }
    });
    let mut survey = survey(Sight::Unanswered, 6.0, 1.0);
    for (sight, pid) in [(Sight::FacesLock, Pid(1)), (Sight::HoldsLock, Pid(99))] {
        let (at, like) = (Endpoint::File("/db".into()), survey.sightings[0].clone());
        survey.sightings.push(Sighting { sight, pid, at, time: SPAN, ..like });
    }
    let profile = surveyed(survey, queue.clone(), running.collect());
    let causes = Graph::new(&profile).causes_for(&profile.demands[0]);
    assert!(causes.roots[0].share > 0.99 && causes.unexplained < 0.01, "{causes:?}");
}

#[test]
fn long_polls_in_a_sleeping_event_loop_are_no_finding_and_not_forgotten() {
    let events = Wait {
        object: Some(Arc::new(Object::Events)),
        ..hung(2, "ep_poll", "epoll_wait turn run")
    };
    let profile = served(Sight::Watched, 12.0, 1.0, vec![events]);
    assert_eq!((first(&profile), profile.demands.len()), (None, 1));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn shares_add_up_to_one_whoever_woke_whom(
        all in prop::collection::vec((2..7u32, 0..5usize, 1..5000u64, 0..20usize, any::<[u8; 4]>()), 1..20),
        waiting in 0.0..8.0f64,
    ) {
        let places = [
            ("futex_wait", "pthread_mutex_lock a b"),
            ("futex_wait", "pthread_cond_wait c d e"),
            ("do_fsync", "fsync f"),
            ("hrtimer_nanosleep", "usleep g h"),
            ("pipe_write", "write i"),
        ];
        let place = |&(tid, at, millis, ..): &(u32, usize, u64, _, _)| {
            waits(&thread(tid, "w"), &stack(places[at].0, places[at].1), millis)
        };
        let woken = all.iter().map(|it| {
            let mut wait = Wait { waker: all.get(it.3).and_then(|by| after(&place(by), 0)), ..place(it) };
            let [running, queueing, blocked, overlap] = it.4.map(|part| wait.duration * part.into() / 255);
            if let Some(time) = wait.waker_time() {
                *time = WakerTime { running, queueing, blocked, overlap };
            }
            wait
        });
        let profile = served(Sight::Unanswered, waiting, 1.0, woken.collect());
        let graph = Graph::new(&profile);
        for (at, node) in graph.nodes.iter().enumerate() {
            let passed: f64 = node.edges.iter().map(|edge| edge.share).sum();
            prop_assert!(passed + node.unexplained <= 1.0 + 1e-6, "{passed} and {}", node.unexplained);
            let causes = graph.causes_of(at);
            prop_assert!(causes.roots.iter().map(|root| root.share).sum::<f64>() <= 1.0 + 1e-6);
            let explained = causes.roots.iter().filter(|root| !root.is_dead_end).map(|root| root.share);
            prop_assert!((explained.sum::<f64>() + causes.unexplained - 1.0).abs() < 1e-6);
        }
    }
}

/// A server that answers at once. Beside `other` milliseconds of work, it takes `reading` to read a
/// file under these kernel frames, which it runs in unless they begin with a wait.
fn under_a_memory_limit(other: u64, reading: u64, kernel: &str) -> Profile {
    let mut survey = survey(Sight::Unanswered, 0.0, 0.0);
    let on = Resource::Memory { bytes: 64 << 20, span: SPAN, hits: 500, refaults: 80_000 };
    survey.limits = vec![Limit { cgroup: "/db".into(), pids: vec![Pid(1)], on }];
    let worker = thread(2, "w");
    let home = waits(&worker, &stack("tcp_recvmsg", "recv serve run"), RECORDED - other - reading);
    let home = Wait { object: socket(Turn::NextRequest), ..home };
    let run = |kernel, millis| {
        let Wait { thread, cgroup, time, .. } = home.clone();
        let (stack, duration) = (stack(kernel, "query serve run"), Duration::from_millis(millis));
        Running { thread, cgroup, stack, time, cpu: 0, duration, samples: 20 }
    };
    let (mut all, mut running) = (vec![home.clone()], vec![run("", other)]);
    if kernel.starts_with("io_schedule") {
        let read = waits(&worker, &stack(kernel, "pread query serve run"), reading);
        all.push(Wait { state: State::Uninterruptible, ..read });
    } else {
        running.push(run(kernel, reading));
    }
    surveyed(survey, all, running)
}

#[test]
fn a_memory_limit_that_takes_most_of_the_work_is_no_all_clear_though_clients_are_answered() {
    let lead = |other, reading, kernel| {
        let profile = under_a_memory_limit(other, reading, kernel);
        let graph = Graph::new(&profile);
        let lead = lead(&profile, &graph, &findings(&profile, &graph), &Default::default());
        (lead.status, lead.sentences.concat().contains("/db: 64 MiB"))
    };
    let (wait, miss) = ("io_schedule filemap_read", "page_cache_ra_unbounded filemap_read");
    assert_eq!(lead(500, 1500, wait), (Status::Stalled, true));
    assert_eq!(lead(500, 1500, miss), (Status::Blind, true));
    let hit = "copy_page_to_iter filemap_read";
    let healthy = [lead(2000, 1500, wait), lead(10, 500, wait), lead(500, 1500, hit)];
    assert_eq!(healthy, [(Status::Clear, false); 3]);
}

/// The verdict on a poll without sockets, in a program that once waited for its only client.
fn empty_poll(with_client: Arc<Stack>, without: Arc<Stack>, program: &str) -> Verdict {
    let own = thread(2, "w");
    let client = Wait { object: socket(Turn::NextRequest), ..waits(&own, &with_client, 1) };
    let poller = Arc::new(Thread { process: program.into(), ..Arc::unwrap_or_clone(own) });
    let profile = served(Sight::Unanswered, 0.0, 0.0, vec![client, waits(&poller, &without, 9000)]);
    profile.entries.iter().find(|it| it.object.is_none()).unwrap().class.verdict
}

#[test]
fn an_empty_poll_is_idle_only_where_its_program_waits_for_a_client() {
    let poll = |user| stack("ep_poll", user);
    let home = || poll("epoll_wait a b c d run");
    assert_eq!(empty_poll(home(), home(), "app"), Verdict::Idle);
    assert_eq!(empty_poll(home(), poll("epoll_wait a b c d query run"), "app"), Verdict::Stall);
    assert_ne!(empty_poll(home(), home(), "other"), Verdict::Idle);
    assert_ne!(empty_poll(poll(""), poll(""), "app"), Verdict::Idle);
}

#[test]
fn an_empty_poll_of_a_script_is_at_home_though_its_stack_is_truncated() {
    let mut whole = Arc::unwrap_or_clone(stack("ep_poll", "epoll_wait evaluate main"));
    whole.user.insert(1, script_stack("select_loop").user[1].clone());
    let mut cut = Stack { ending: Ending::Truncated, ..whole.clone() };
    cut.user.pop();
    assert_eq!(empty_poll(whole.into(), cut.into(), "app"), Verdict::Idle);
}
