use super::{PID, namer};
use crate::analysis::samples::at;
use crate::capture::{Event, Hierarchy, Ledger, Options, RawSample, Who};
use crate::model::period::tests::period;
use crate::model::{Ending, Serial, State, Tid, Update};
use crate::resolve::{Accountant, Finished};
use std::time::Duration;

/// A thread that /proc knows to be alive.
fn who() -> Who {
    Who { pid: PID, tid: Tid(std::process::id()), comm: "worker".into() }
}

/// The thread's ledger at a second, with the milliseconds that it has waited and run so far.
fn ledger(second: u64, waited: u64, ran: u64) -> Event {
    let (time, ran) = (at(second * 1000), Duration::from_millis(ran));
    let mut ledger =
        Ledger { serial: Serial(1), who: who(), time, read_at: time, ran, ..Ledger::default() };
    ledger.accounts[State::Interruptible as usize].lottery_time = Duration::from_millis(waited);
    Event::Ledger(Box::new(ledger))
}

fn drain(second: u64) -> Event {
    Event::Drain(Box::new(period(second * 1000 - 1000, second * 1000, Vec::new()).drain))
}

fn account(events: impl IntoIterator<Item = Event>) -> Vec<Update> {
    let mut updates = Vec::new();
    let emit = |update| updates.push(update);
    let mut accountant = Accountant::new(namer(), Hierarchy::default(), &Options::default(), emit);
    events.into_iter().for_each(|event| accountant.take(Finished::Event(event)));
    drop(accountant);
    updates
}

#[test]
fn a_thread_that_goes_unlisted_for_many_drains_has_its_time_yielded_once() {
    let silence = (1..20).map(drain);
    let updates = account(
        [ledger(1, 400, 0)].into_iter().chain(silence).chain([ledger(20, 900, 0), drain(20)]),
    );
    let waits = updates.iter().filter_map(Update::wait).map(|wait| wait.duration.as_millis());
    assert_eq!(waits.collect::<Vec<_>>(), [400, 500]);
}

#[test]
fn more_waiting_than_life_is_counted_in_the_drain() {
    for (waited, expected) in [(1000, 0), (1001, 1)] {
        let updates = account([ledger(1, waited, 0), drain(1)]);
        let Some(Update::Drain(drain)) = updates.last() else { panic!("{updates:?}") };
        assert_eq!(drain.health.anomalies, expected);
    }
}

#[test]
fn running_time_goes_to_the_samples_of_its_period_and_carries_the_process_name() {
    let (cgroup, stacks, cpu) = Default::default();
    let (serial, first, last) = (Serial(1), at(100), at(900));
    let sample = RawSample { serial, who: who(), cgroup, stacks, count: 5, first, last, cpu };
    let named = Event::Named { pid: PID, name: "server".into(), exec: false };
    let events = [
        named,
        Event::Sample(Box::new(sample)),
        ledger(1, 0, 70),
        drain(1),
        ledger(2, 0, 72),
        drain(2),
    ];
    let running = account(events).into_iter().filter_map(|update| match update {
        Update::Running(it) => {
            Some((it.duration.as_millis(), it.stack.ending, it.thread.process.clone()))
        }
        _ => None,
    });
    let expected =
        [(70, Ending::Complete, "server".into()), (2, Ending::Unsampled, "server".into())];
    assert_eq!(running.collect::<Vec<_>>(), expected);
}
