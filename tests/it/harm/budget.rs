//! No filter lifts the budget, and a flood of short waits takes only a part of it.

use crate::record::{length, ready};
use crate::support::daemon::Home;
use crate::support::offcpud::record;
use crate::support::process::wrapped;
use crate::support::wait_until;
use crate::support::workload::workload;

const BUDGET: f64 = 100.0;

#[test]
fn wakings_of_waits_that_a_filter_drops_walk_no_more_stacks_than_the_budget_allows() {
    // The waits last 1 ms and a little more.
    for filter in ["--max-block-time=10", "--max-block-time=1060", "--min-block-time=1900"] {
        let mut sleepers = workload("record/sleepers");
        let sleepers =
            wrapped(&["sh", "-c", r#"sleep 2 | "$@""#, "sh"], sleepers.args(["8", "1000"]));
        let recording = record(&[filter, &format!("--budget={BUDGET}")], &sleepers);
        let walks = recording.json(&[])["recording"]["captured_wakers"].as_f64().unwrap();
        // Each CPU has a burst of two seconds' worth, and a lead of some steps before sampling
        // bites. The first waits of each thread cost less.
        let cpus = std::thread::available_parallelism().unwrap().get() as f64;
        let allowed =
            cpus * (BUDGET * (length(&recording).as_secs_f64() + 2.0) + 1000.0) + 11.0 * 32.0;
        assert!(walks <= allowed, "{filter}: {walks} walks, where {allowed} are allowed");
    }
}

#[test]
fn the_daemon_thins_a_flood_of_brief_waits_and_longer_ones_keep_their_share() {
    /// What the whole budget of one CPU gives each of the 64 threads in a second.
    const UNTHINNED: f64 = 1000.0 / 64.0;
    let (home, mut flood) = (Home::new(""), ready("flood", &[]));
    let daemon = home.watch(&flood);
    let after_waits_of = |seconds: f64| {
        let mut counts = [0.0; 2];
        wait_until("periods have passed", || {
            let names = ["offcpud_offcpu_seconds_total", "offcpud_captured_waits_total"];
            counts = names.map(|name| daemon.http.metric(name, &[]));
            counts[0] > seconds
        });
        counts
    };
    // The first period has the burst.
    let before = after_waits_of(64.0 * 3.0);
    let after = after_waits_of(before[0] + 64.0 * 5.0);
    let captures = (after[1] - before[1]) / (after[0] - before[0]);
    assert!((2.0..0.75 * UNTHINNED).contains(&captures), "{captures} a second for each thread");

    let folded = daemon.http.folded("since=5s");
    let reported = ["brief", "longer"].map(|site| folded.under(site).total().as_secs_f64());
    flood.go();
    let measured = flood.await_stdout("waited");
    let measured: Vec<f64> = measured.split(' ').skip(1).map(|it| it.parse().unwrap()).collect();
    let [reported, measured] = [&reported[..], &measured].map(|it| 100.0 * it[1] / (it[0] + it[1]));
    println!("{captures:.1} captures; the longer waits have {reported:.1}% of {measured:.1}%");
    // That is five standard deviations, and a thinned sample at its usual weight would make it 40.
    assert!((reported - measured).abs() < 6.0, "{reported}%, not {measured}%\n{folded}");
}
