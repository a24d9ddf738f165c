use crate::analysis::samples::{at, stack, thread, wait};
use crate::analysis::{Basis, Filter, Finding, Graph, Profile, ProfileBuilder, findings};
use crate::model::period::tests::period;
use crate::model::{Census, Crowd, Pid, TaskState, Thread, Update, Wait};
use std::sync::Arc;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(3);

/// A function `f:9` stands on that line.
fn crowd(kind: &str, functions: &str, number: u64) -> Crowd {
    let mut stack = Arc::unwrap_or_clone(stack("", &functions.replace("chan ", "chan_")));
    for frame in &mut stack.user {
        let symbol = &mut Arc::make_mut(&mut Arc::make_mut(frame).symbols)[0];
        let name = symbol.name.replace("chan_", "chan ");
        let (name, line) = name.split_once(':').unwrap_or((&name, ""));
        (symbol.name, symbol.line) = (name.into(), line.parse().ok());
    }
    let kind = Arc::new(Thread::of_tasks(Pid(1), "app".into(), kind.into()));
    let (stack, state, mean) = (stack.into(), TaskState::Parked, number * 1000);
    Crowd { kind, stack, state, object: None, mean, first: number, last: number, oldest: PERIOD }
}

fn profile(periods: impl IntoIterator<Item = Vec<Crowd>>) -> Profile {
    let (mut builder, parked) = (ProfileBuilder::default(), stack("futex_wait", "runtime.stopm"));
    for (index, crowds) in (0..).zip(periods) {
        let wait = Wait { time: at(3000 * (index + 1)), ..wait(&thread(1, "app"), &parked, 3000) };
        let (cgroup, spacing) = (wait.cgroup.clone(), Duration::from_millis(50));
        let census =
            Census { pid: Pid(1), cgroup, span: PERIOD, spacing, is_settled: true, crowds };
        builder.add(&Update::Census(census.into()));
        period(3000 * index, 3000 * (index + 1), vec![wait])
            .into_stream()
            .for_each(|it| builder.add(&it));
    }
    builder.finish()
}

/// The rate of growth, for numbers that are 1.5 s apart.
fn rate(numbers: &[u64]) -> Option<f64> {
    let crowds = numbers.windows(3).step_by(2).map(|three| {
        vec![Crowd {
            first: three[0],
            last: three[2],
            ..crowd("main.f", "[chan receive] main.f", three[1])
        }]
    });
    profile(crowds).aside[0].goroutines?.growth.map(super::Growth::per_second)
}

#[test]
fn only_a_steady_rise_that_goes_on_is_a_pile() {
    assert_eq!(rate(&[5, 20, 35, 50, 65, 80, 95]), Some(10.0));
    assert_eq!(rate(&[5, 5, 5, 20, 35, 50, 65]), Some(10.0));
    for other in [
        [50, 50, 50, 50, 50, 50, 50],
        [5, 5, 5, 50, 95, 95, 96],
        [5, 35, 65, 95, 95, 95, 95],
        [5, 40, 20, 60, 30, 70, 95],
        [1, 2, 3, 4, 5, 6, 7],
    ] {
        assert_eq!(rate(&other), None, "{other:?}");
    }
}

#[test]
fn their_time_is_in_no_view_but_their_own() {
    let mut profile = profile([vec![crowd("main.f", "[sleep] main.f", 10)]]);
    for (filter, seconds) in [
        (Filter { goroutines: true, ..Filter::default() }, 30),
        (Filter { wall: true, ..Filter::default() }, 3),
        (Filter::default(), 3),
    ] {
        profile.filter(&filter);
        assert_eq!(profile.totals().time.as_secs(), seconds);
    }
}

/// The innermost own function at the end of the first finding's chain, and how that was found.
fn cause(crowds: Vec<Crowd>) -> Option<(String, Option<Basis>)> {
    let profile = profile([crowds]);
    let graph = Graph::new(&profile);
    let Finding::Stall(stall) = findings(&profile, &graph).into_iter().next()? else { return None };
    let (root, last) = (stall.root(), stall.root().last());
    Some((
        last.part.class().site.frames[0].name.to_string(),
        (!root.is_dead_end).then_some(last.basis),
    ))
}

#[test]
fn the_holder_is_the_one_that_stands_past_the_lock_alone() {
    let waiters = crowd("main.f", "[sync.Mutex.Lock] sync.(*Mutex).Lock main.f:10", 9);
    let before = crowd("main.f", "[sleep] main.before main.f:5", 1);
    let after = crowd("main.f", "[sleep] main.after main.f:30", 20);
    let holder = crowd("main.f", "[sleep] main.inside main.f:11", 1);
    let mut crowds = vec![waiters, before, after];
    assert_eq!(cause(crowds.clone()), Some(("main.f".into(), None)));
    crowds.push(holder);
    assert_eq!(cause(crowds), Some(("main.inside".into(), Some(Basis::Inside))));
}

#[test]
fn a_generator_and_a_pool_at_home_are_no_finding() {
    let generator = crowd("main.ids", "[chan send] main.ids", 1);
    assert_eq!(cause(vec![generator, crowd("main.work", "[chan receive] main.work", 50)]), None);
}

#[test]
fn a_generator_beside_a_busy_goroutine_is_no_finding_but_a_producer_that_moves_is() {
    let busy = Crowd { state: TaskState::Running, ..crowd("main.work", "[running] main.work", 1) };
    let generator = crowd("main.ids", "[chan send] main.ids", 1);
    let producer = Crowd { oldest: Duration::from_millis(100), ..generator.clone() };
    assert_eq!(cause(vec![generator, busy.clone()]), None);
    assert_eq!(cause(vec![producer, busy]), Some(("main.work".into(), Some(Basis::AtWork))));
}
