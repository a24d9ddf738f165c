use super::super::detector::{Detector, MAX_SERVICES};
use super::super::examine::Case;
use super::super::incident::{Incident, State, seconds};
use super::super::readings::{Levels, Readings, Service};
use crate::daemon::config;
use crate::model::Endpoint;
use crate::model::period::tests::{period, wall};
use proptest::prelude::*;
use std::collections::BTreeMap;
use std::time::Duration;

const CALM: Levels = [0.0; 4];

fn port(name: &str) -> Service {
    Service::Port(Endpoint::Unix(name.into()))
}

/// So many clients, of which one has waited for so many seconds.
fn waiting(clients: f64, longest: f64) -> Levels {
    [longest, 0.0, clients, 0.0]
}

/// A detector on a clock of the test's own.
struct Bench {
    detector: Detector,
    config: config::Incidents,
    /// In seconds.
    now: u64,
    interval: u64,
    /// In each period.
    looks: u32,
    /// What any examination finds.
    cases: Vec<Case>,
    examinations: usize,
    incidents: BTreeMap<String, Incident>,
}

impl Bench {
    /// A report has a finding for port `a` at all times.
    fn new() -> Self {
        let (detector, config, now, examinations, incidents) = Default::default();
        let cases = vec![Case { victims: vec![port("a")], ..Case::default() }];
        Self { detector, config, now, interval: 3, looks: 2, cases, examinations, incidents }
    }

    fn pass_with(&mut self, seconds: u64, services: &[(Service, Levels)]) -> &mut Self {
        for _ in 0..seconds / self.interval {
            let drain = period(self.now * 1000, (self.now + self.interval) * 1000, vec![]).drain;
            let readings =
                Readings { levels: services.iter().cloned().collect(), looks: self.looks };
            let incidents = self.detector.add(&drain, readings, &self.config, |_| {
                self.examinations += 1;
                self.cases.clone()
            });
            self.incidents.extend(incidents.into_iter().map(|it| (it.id.clone(), it)));
            self.now += self.interval;
        }
        self
    }

    fn pass(&mut self, seconds: u64, levels: Levels) -> &mut Self {
        self.pass_with(seconds, &[(port("a"), levels)])
    }

    /// The state of each incident, and the seconds at which it began and was last seen.
    fn told(&self) -> Vec<(State, u64, u64)> {
        let zero = seconds(wall(0));
        self.incidents.values().map(|it| (it.state, it.start - zero, it.seen - zero)).collect()
    }
}

#[test]
fn an_incident_opens_in_its_third_period_and_closes_after_fifteen_calm_seconds() {
    let mut bench = Bench::new();
    assert_eq!(bench.pass(60, CALM).pass(6, waiting(5.0, 1.0)).told(), []);
    assert_eq!(bench.examinations, 0);
    assert_eq!(bench.pass(3, waiting(5.0, 1.0)).told(), [(State::Open, 60, 69)]);
    bench.pass(12, CALM).pass(9, waiting(5.0, 1.0));
    assert_eq!(bench.pass(12, CALM).told(), [(State::Open, 60, 90)]);
    assert_eq!(bench.pass(3, CALM).told(), [(State::Recovered, 60, 90)]);
    assert_eq!(bench.examinations, 1);
}

#[test]
fn neither_an_incident_nor_a_hiccup_teaches_it_to_miss_the_next() {
    let mut bench = Bench::new();
    bench.pass(15, CALM).pass(3, waiting(3.0, 3.0)).pass(15, CALM);
    assert_eq!(bench.told(), []);
    bench.pass(1800, waiting(3.0, 30.0)).pass(15, CALM).pass(9, waiting(3.0, 0.5));
    assert_eq!(bench.told(), [(State::Recovered, 33, 1833), (State::Open, 1848, 1857)]);
}

#[test]
fn an_incident_gets_new_words_when_waits_grow_far_worse_but_not_as_a_hang_goes_on() {
    let mut bench = Bench::new();
    bench.pass(30, CALM);
    let phases = [("mild", 0.1), ("more", 0.4), ("hang", 3.0), ("later", 60.0)];
    let causes = phases.map(|(cause, wait)| {
        bench.cases[0].public.cause = cause.into();
        bench.pass(30, waiting(2.0, wait));
        bench.incidents.values().map(|it| it.public.cause.to_string()).collect::<String>()
    });
    assert_eq!(
        (causes, bench.examinations),
        (["mild", "mild", "hang", "hang"].map(String::from), 2)
    );
}

#[test]
fn a_service_that_is_always_slow_has_an_incident_only_once_it_is_far_slower() {
    let mut bench = Bench::new();
    bench.pass(120, waiting(1.5, 0.4)).pass(120, waiting(9.0, 0.5));
    assert_eq!((bench.told(), bench.examinations), (vec![], 0));
    assert_eq!(bench.pass(9, waiting(9.0, 2.0)).told(), [(State::Open, 240, 249)]);
}

#[test]
fn long_polls_hide_neither_neglected_clients_nor_a_crowd() {
    for levels in [[0.5, 30.0, 3.0, 0.0], [0.0, 30.0, 40.0, 0.0]] {
        assert_eq!(Bench::new().pass(60, [0.0, 30.0, 2.0, 0.0]).pass(9, levels).told().len(), 1);
    }
}

#[test]
fn a_threshold_takes_the_place_of_the_usual_both_ways_and_for_good() {
    let mut bench = Bench::new();
    bench.config.client_wait = Some(Duration::from_secs(1));
    bench.config.usual_after = Duration::from_secs(30);
    assert_eq!(bench.pass(90, waiting(1.0, 1.1)).told(), [(State::Open, 0, 90)]);
    assert_eq!(bench.pass(90, waiting(99.0, 0.9)).told(), [(State::Recovered, 0, 90)]);
}

#[test]
fn what_lasts_becomes_the_usual() {
    let mut bench = Bench::new();
    bench.config.usual_after = Duration::from_secs(60);
    assert_eq!(bench.pass(30, CALM).pass(600, waiting(5.0, 1.0)).told(), [(State::Usual, 30, 99)]);
    assert_eq!(bench.pass(9, waiting(5.0, 4.0)).told()[1], (State::Open, 630, 639));
}

#[test]
fn a_suspicion_without_a_finding_is_soon_given_up() {
    let mut bench = Bench::new();
    bench.cases.clear();
    assert_eq!(bench.pass(30, CALM).pass(600, waiting(9.0, 20.0)).told(), []);
    assert!((1..10).contains(&bench.examinations) && !bench.detector.has_suspects());
}

#[test]
fn a_finding_opens_nothing_unless_its_victim_is_unusual() {
    let (mut bench, program) = (Bench::new(), Service::Program("/".into(), "app".into()));
    bench.cases[0].chain.push(program.clone());
    for stalled in [1.0, 5.0] {
        let levels = [0.0, 0.0, 0.0, stalled];
        bench.pass_with(60, &[(port("a"), waiting(1.0, 0.2)), (program.clone(), levels)]);
    }
    assert!(bench.examinations > 0 && bench.told().is_empty());
}

#[test]
fn services_with_one_cause_share_an_incident_and_others_do_not() {
    let mut bench = Bench::new();
    let case = |names: &[&str]| Case {
        victims: names.iter().map(|name| port(name)).collect(),
        ..Case::default()
    };
    let slow = |names: &str| {
        let levels = |name| if names.contains(name) { waiting(5.0, 1.0) } else { CALM };
        ["a", "b", "c"].map(|name| (port(name), levels(name)))
    };
    bench.pass_with(30, &slow("")).pass_with(30, &slow("a"));
    bench.cases = vec![case(&["b", "a"]), case(&["c"])];
    bench.pass_with(30, &slow("abc")).pass_with(30, &slow("b")).pass_with(15, &slow(""));
    assert_eq!(bench.told(), [(State::Recovered, 30, 120), (State::Recovered, 60, 90)]);
}

#[test]
fn periods_without_a_look_are_no_recovery_and_neither_is_a_service_that_is_gone() {
    let mut bench = Bench::new();
    bench.pass(30, CALM).pass(9, waiting(5.0, 1.0)).looks = 0;
    assert_eq!(bench.pass_with(30, &[]).told()[0].0, State::Open);
    bench.looks = 2;
    assert_eq!(bench.pass_with(15, &[]).told()[0].0, State::Unknown);
}

#[test]
fn a_few_looks_that_found_nobody_waiting_do_not_settle_what_is_usual() {
    let mut bench = Bench { interval: 10, looks: 1, ..Bench::new() };
    assert_eq!(bench.pass(30, CALM).pass(300, waiting(2.0, 0.15)).told(), []);
}

#[test]
fn one_long_period_is_not_enough_and_a_short_one_after_it_is() {
    let mut bench = Bench::new();
    bench.interval = 10;
    assert_eq!(bench.pass(60, CALM).pass(10, waiting(5.0, 1.0)).told(), []);
    bench.interval = 3;
    assert_eq!(bench.pass(3, waiting(5.0, 1.0)).told(), [(State::Open, 60, 73)]);
}

#[test]
fn services_beyond_the_limit_are_counted_and_those_that_are_gone_make_room() {
    let mut bench = Bench::new();
    let all: Vec<_> = (0..MAX_SERVICES + 7).map(|at| (port(&at.to_string()), CALM)).collect();
    assert_eq!(bench.pass_with(3, &all).detector.over_limit, 7);
    assert_eq!(bench.pass(57, CALM).detector.over_limit, 1);
    assert_eq!(bench.pass(30, CALM).pass(9, waiting(5.0, 1.0)).told().len(), 1);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_steady_wait_under_any_load_within_a_factor_of_five_is_no_incident(
        wait in 0.01..20.0f64,
        clients in 0.1..100.0f64,
        phases in prop::collection::vec((3..120u64, 1.0..5.0f64, 0.6..1.0f64), 1..20),
    ) {
        let mut bench = Bench::new();
        for (seconds, load, seen) in phases {
            bench.pass(seconds, waiting(clients * load, wait * seen));
        }
        prop_assert_eq!(bench.told(), []);
    }

    #[test]
    fn the_incidents_of_a_service_never_overlap_and_all_close_in_calm(
        interval in 1..=10u64,
        phases in prop::collection::vec((1..60u64, 0.0..50.0f64, -3.0..2.0f64), 1..20),
    ) {
        let mut bench = Bench { interval, ..Bench::new() };
        for (seconds, clients, power) in phases {
            bench.pass(seconds, waiting(clients, 10f64.powf(power)));
        }
        let told = bench.pass(30, CALM).told();
        prop_assert!(told.iter().all(|&(state, start, end)| state == State::Recovered && start < end));
        prop_assert!(told.windows(2).all(|pair| pair[0].2 <= pair[1].1), "{told:?}");
    }
}
