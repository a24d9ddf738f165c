//! No filter lifts the budget, and no hook's work grows with the threads of a process.

use crate::record::length;
use crate::support::offcpud::record;
use crate::support::process::wrapped;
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
