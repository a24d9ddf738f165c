//! How fast a day of history answers. `docs/performance.md` has the method.

#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use clap::{Parser, ValueEnum};
use std::time::{Duration, Instant};
use support::cgroup::Cgroup;
use support::daemon::{Daemon, Home, files_ending};
use support::past::{await_summaries, repeat_backwards};
use support::process::Process;
use support::workload::workload;

const ROUNDS: usize = 3;

/// Measures pages, a chart and a report of a long history, while the daemon goes on recording.
#[derive(Parser)]
struct Settings {
    /// The cases to run, one after another [default: all]
    cases: Vec<Case>,
    /// How long to record
    #[arg(long, default_value = "5m", value_parser = humantime::parse_duration)]
    record: Duration,
    /// How much history to make of that
    #[arg(long, default_value = "25h", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Case {
    /// 10,000 threads in 1,000 cgroups, and 20 new processes a second
    Large,
    /// 1,500 threads in 150 cgroups, and 15 new processes and 200 new threads a second
    Churn,
}

fn main() {
    let settings = Settings::parse();
    let cases = if settings.cases.is_empty() { Case::value_variants() } else { &settings.cases };
    cases.iter().for_each(|&case| measure(case, &settings));
}

fn measure(case: Case, settings: &Settings) {
    let cgroup = Cgroup::v2();
    let crowd: &[_] = match case {
        Case::Large => &["1000", "10", "20"],
        Case::Churn => &["150", "10", "15", "200"],
    };
    let crowd =
        Process::spawn(&mut cgroup.enclose(workload("machine").arg(cgroup.argument()).args(crowd)));
    crowd.await_stdout("ready");
    let home = Home::new("[history]\nmax_size = \"8GiB\"\n");
    let start = || Daemon::start(&mut home.command(&["-G", cgroup.argument()]));
    let (state, daemon) = (home.path("state"), start());
    std::thread::sleep(settings.record);
    await_summaries(&state, Duration::from_secs(15));
    daemon.stop();
    // The last segment is short and has no summary yet.
    let segments = std::fs::read_dir(&state).unwrap().flatten().map(|entry| entry.path());
    std::fs::remove_file(segments.filter(|path| path.is_file()).max().unwrap()).unwrap();
    repeat_backwards(&state, settings.length, Duration::ZERO);

    let (daemon, began) = (start(), Instant::now());
    await_summaries(&state, Duration::from_secs(30));
    let ([segments, summaries], took) = (
        [state.clone(), state.join("summaries")].map(|it| files_ending(&it, ".zst").0),
        began.elapsed(),
    );
    println!(
        "\n{case:?}: {} MB of segments, {} MB of summaries after {:.0} s, peak resident {:.0} MiB",
        segments / 1_000_000,
        summaries / 1_000_000,
        took.as_secs_f64(),
        daemon.process.mebibytes("VmHWM")
    );
    println!("{:32}  median s  slowest s    MB", "request");
    let windows = [
        "since=2m",
        "since=15m",
        "since=1h",
        "since=6h",
        "since=24h",
        "since=10h&until=595m",
        "since=20h&until=3h",
    ];
    let pages = windows.map(|window| format!("/?{window}"));
    for path in pages.iter().map(String::as_str).chain(["/stalls?since=24h", "/stalls?since=6h"]) {
        time(path, || daemon.http.get(path).bytes().len() as f64 / 1e6);
    }
    time("report --since 24h (peak MiB)", || report_of_a_day(&state));
    println!("peak resident {:.0} MiB", daemon.process.mebibytes("VmHWM"));
    daemon.stop();
}

/// `work` returns a size.
fn time(name: &str, work: impl Fn() -> f64) {
    let mut runs = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        let size = work();
        (start.elapsed().as_secs_f64(), size)
    });
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let size = runs.iter().map(|run| run.1).fold(0.0, f64::max);
    println!("{name:32}  {:8.2}  {:9.2}  {size:5.1}", runs[ROUNDS / 2].0, runs[ROUNDS - 1].0);
}

/// Its peak resident MiB.
fn report_of_a_day(state: &std::path::Path) -> f64 {
    let mut timed = std::process::Command::new("time");
    timed.args([
        "-f",
        "%M",
        env!("CARGO_BIN_EXE_offcpud"),
        "report",
        "--since",
        "24h",
        "--state-dir",
    ]);
    let output = timed.arg(state).output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{errors}");
    errors.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0
}
