use super::*;
use crate::analysis::samples::{stack, thread, wait};
use crate::model::period::tests::period;
use crate::model::{Cgroup, CgroupId, State, Wait};
use std::sync::Arc;

const INTERVAL: Duration = Duration::from_secs(3);

/// Metrics on a clock of the test's own.
struct Bench {
    metrics: Metrics,
    limits: config::Metrics,
    start: Instant,
}

impl Bench {
    fn new(limits: config::Metrics) -> Self {
        Self { metrics: Metrics::new(INTERVAL), limits, start: Instant::now() }
    }

    fn add(&mut self, second: u64, waits: Vec<Wait>) {
        let period = period(0, 3000, waits);
        let tally = Tallier::new(Default::default()).tally(&period);
        let now = self.start + Duration::from_secs(second);
        self.metrics.add(tally, &period.drain, &self.limits, now);
    }

    fn page(&self, second: u64) -> String {
        exposition(self.metrics.clone(), self.start + Duration::from_secs(second))
    }

    fn value(&self, second: u64, series: &str) -> Option<f64> {
        let page = self.page(second);
        page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    fn seconds(&self, second: u64, cgroup: &str) -> Option<f64> {
        let labels = format!("cgroup=\"{cgroup}\",state=\"interruptible\"");
        self.value(second, &format!("offcpud_offcpu_seconds_total{{{labels}}}"))
    }
}

fn sleep_in(cgroup: &str) -> Wait {
    let cgroup = Arc::new(Cgroup { id: CgroupId(1), path: cgroup.into() });
    Wait { cgroup, ..wait(&thread(1, "app"), &stack("do_nanosleep", "main"), 3000) }
}

#[test]
fn a_counter_rises_evenly_between_drains_and_never_beyond_the_ledger() {
    let mut bench = Bench::new(config::Metrics::default());
    let mut seen = Vec::new();
    for second in 0..9 {
        if [0, 3].contains(&second) {
            bench.add(second, vec![sleep_in("/a")]);
        }
        seen.extend(bench.seconds(second, "/a"));
    }
    assert_eq!(seen, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 6.0, 6.0]);
}

#[test]
fn a_cgroup_has_a_series_for_lock_waits_before_its_first() {
    let mut bench = Bench::new(config::Metrics::default());
    bench.add(0, vec![sleep_in("/a")]);
    let series = r#"offcpud_wait_reason_seconds_total{cgroup="/a",reason="lock",idle="false"}"#;
    assert_eq!(bench.value(3, series), Some(0.0));
}

#[test]
fn an_early_drain_neither_lowers_a_counter_nor_loses_time() {
    let mut bench = Bench::new(config::Metrics::default());
    bench.add(0, vec![sleep_in("/a")]);
    bench.add(1, vec![sleep_in("/a")]);
    assert_eq!([1, 4].map(|second| bench.seconds(second, "/a")), [Some(1.0), Some(6.0)]);
}

#[test]
fn cgroups_beyond_the_limit_count_as_other_and_dead_ones_make_room() {
    let expire_after = Duration::from_secs(10);
    let mut bench =
        Bench::new(config::Metrics { max_cgroups: 1, expire_after, ..Default::default() });
    bench.add(0, vec![sleep_in("/a")]);
    bench.add(3, vec![sleep_in("/b"), sleep_in("/c")]);
    let all = |bench: &Bench, second| ["/a", "/b", "other"].map(|path| bench.seconds(second, path));
    assert_eq!(all(&bench, 6), [Some(3.0), None, Some(6.0)]);
    bench.add(12, vec![sleep_in("/b")]);
    assert_eq!(all(&bench, 15), [None, Some(3.0), Some(6.0)]);
}

#[test]
fn only_a_wait_that_is_still_open_shows_as_a_hang() {
    let gauge = "offcpud_longest_open_wait_seconds{kind=\"uninterruptible\"}";
    let longest = Duration::from_secs(40);
    let ended = Wait { state: State::Uninterruptible, longest, ..sleep_in("/a") };
    let mut bench = Bench::new(config::Metrics::default());
    bench.add(0, vec![Wait { open: true, count: 0, ..ended.clone() }]);
    assert_eq!(bench.value(0, gauge), Some(40.0));
    bench.add(3, vec![ended]);
    assert_eq!(bench.value(3, gauge), Some(0.0));
}

#[test]
fn a_pod_is_named_once_its_log_directory_appears() {
    let (uid, logs) = ("0f3c9a52-7b1e-4d68-9c21-5e8a7d4b6f10", tempfile::tempdir().unwrap());
    let mut bench = Bench::new(config::Metrics::default());
    bench.add(0, vec![sleep_in(&format!("/kubepods/pod{uid}"))]);
    bench.metrics.name_pods(&pods(logs.path()));
    assert!(bench.metrics.lacks_pod_names());
    std::fs::create_dir(logs.path().join(format!("shop_cart-7d9f_{uid}"))).unwrap();
    bench.metrics.name_pods(&pods(logs.path()));
    assert!(bench.page(0).contains("namespace=\"shop\",pod=\"cart-7d9f\""));
}

#[test]
fn dormant_waits_count_as_their_pieces_would() {
    let [mut folded, mut unfolded] = [(); 2].map(|()| Tallier::new(Default::default()));
    let figures = |mut tally: Tally| {
        let share = tally.cgroups.values_mut().next().unwrap();
        let counters = share.counters.iter_mut().map(|counter| *counter);
        let stalled = tally.programs.values().map(|time| time.stalled);
        let totals = stalled.chain([tally.all, tally.complete]);
        counters.chain(share.longest_open).chain(totals).collect::<Vec<_>>()
    };
    let periods = crate::history::tests::incident_with_dormant_waits();
    assert!(periods.iter().filter(|period| !period.dormant.0.is_empty()).count() > 10);
    for period in periods {
        assert_eq!(figures(folded.tally(&period)), figures(unfolded.tally(&period.unfolded())));
    }
}
