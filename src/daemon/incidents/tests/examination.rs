use super::super::examine::{Case, cases, profile};
use super::super::readings::{Readings, Service};
use crate::analysis::samples::{RECORDED, futex, stack, thread, wait, waits};
use crate::history::tests::header;
use crate::model::period::Period;
use crate::model::period::tests::period;
use crate::model::{Endpoint, Listener, Pid, Sight, Sighting, State, Survey, Title, Update, Wait};
use std::time::Duration;

const SPAN: Duration = Duration::from_millis(RECORDED);

fn at() -> Endpoint {
    Endpoint::Inet { address: ([0; 4], 80).into(), network: 1 }
}

fn program() -> Service {
    Service::Program("/system.slice/app.service".into(), "app".into())
}

/// Four clients wait throughout.
fn served(sight: Sight, waits: Vec<Wait>) -> Period {
    let (pid, process) = (Pid(1), "app".into());
    let survey = Survey {
        span: SPAN,
        looks: 6,
        listeners: [Listener { pid, at: at() }].into(),
        sightings: vec![Sighting { sight, pid, process, at: at(), time: 4 * SPAN, oldest: SPAN }],
        backlogs: vec![(at(), SPAN)],
        titles: vec![Title { pid, text: "app: alice SELECT".into() }],
        ..Survey::default()
    };
    let mut period = period(0, RECORDED, waits);
    period.updates.push(Update::Survey(survey.into()));
    period
}

fn examined(period: &Period, suspect: Service) -> Vec<Case> {
    let profile = profile([period].into_iter(), &header(), Default::default());
    cases(&profile, &[suspect].into_iter().collect(), 0.25)
}

fn syncing(millis: u64) -> Vec<Wait> {
    let sync = wait(&thread(2, "w"), &stack("vfs_fsync", "fsync commit main"), millis);
    vec![Wait { state: State::Uninterruptible, ..sync }]
}

#[test]
fn waiting_clients_are_read_and_explained_and_only_the_trusted_words_have_a_title() {
    let period = served(Sight::Unanswered, syncing(RECORDED));
    let readings = Readings::of(&period, std::iter::empty());
    assert_eq!(readings.levels[&Service::Port(at())], [10.0, 0.0, 4.0, 0.0]);
    let [case] = &examined(&period, Service::Port(at()))[..] else { panic!() };
    assert_eq!((&*case.service, &*case.cgroup), (":80", "/system.slice/app.service"));
    assert_eq!((&case.victims, &case.chain), (&vec![Service::Port(at())], &vec![program()]));
    assert!(case.public.symptom.starts_with("Clients of :80 were kept waiting"));
    assert!(case.public.cause.contains("`commit`") && !case.public.cause.contains("alice"));
    assert!(case.trusted.cause.contains("“app: alice SELECT”"), "{}", case.trusted.cause);
    assert!(examined(&period, Service::Program("/".into(), "other".into())).is_empty());
}

#[test]
fn without_clients_neither_a_small_stall_nor_a_want_of_cpu_is_a_case() {
    let count = |waits| examined(&period(0, RECORDED, waits), program()).len();
    let ready = waits(&thread(2, "w"), &stack("", "compress main"), 9000);
    let starved = Wait { state: State::Runnable, runqueue: ready.duration, ..ready };
    let throttled = Wait { throttled: true, ..starved.clone() };
    assert_eq!(
        [syncing(9000), syncing(500), vec![starved], vec![throttled]].map(count),
        [1, 0, 0, 1]
    );
}

#[test]
fn a_deadlock_is_told_with_or_without_clients() {
    let stuck = |tid, owner| Wait {
        open: true,
        object: futex(u64::from(tid), Some(owner)),
        ..wait(
            &thread(tid, "w"),
            &stack("futex_wait", "pthread_mutex_lock transfer main"),
            RECORDED,
        )
    };
    let cycle = || vec![stuck(2, 3), stuck(3, 2)];
    for (period, service, symptom) in [
        (period(0, RECORDED, cycle()), "app", "stood still"),
        (served(Sight::Unanswered, cycle()), ":80", "kept waiting"),
    ] {
        let case = examined(&period, program()).remove(0);
        assert!(&*case.service == service && case.public.symptom.contains(symptom));
        assert!(case.public.cause.starts_with("There is a deadlock"), "{}", case.public.cause);
    }
}

#[test]
fn with_nobody_at_work_only_an_accept_queue_is_a_case_and_its_cause_is_not_known() {
    let of = |sight| examined(&served(sight, Vec::new()), Service::Port(at()));
    assert!(of(Sight::Queued)[0].public.cause.starts_with("The cause is not known"));
    assert!(of(Sight::Watched).is_empty() && of(Sight::Unanswered).is_empty());
}
