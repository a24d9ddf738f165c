//! How fast reports are, beside `perf report`. `docs/performance.md` has the method.

#[path = "../overhead/series.rs"]
pub mod series;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use clap::Parser;
use series::Series;
use std::process::{Command, Stdio};
use std::time::Instant;
use support::browser::Browser;
use support::offcpud::{Recording, offcpud, record};
use support::peers::Perf;
use support::process::wrapped;
use support::workload::workload;

/// Measures `offcpud report` and its page. OFFCPUD_BIN names another binary to measure.
#[derive(Parser)]
struct Settings {
    /// The samples in the larger recording; the smaller has a tenth
    #[arg(long, default_value_t = 1_000_000)]
    samples: u64,
    /// The distinct stacks in both
    #[arg(long, default_value_t = 1000)]
    stacks: u64,
    /// The distinct stacks on the page
    #[arg(long, default_value_t = 100_000)]
    page_stacks: u64,
    /// How often each reader takes its turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

const KEY: &str =
    "const press = (key) => $('#flame').dispatchEvent(new KeyboardEvent('keydown', {key}));";
const ACTIONS: [(&str, &str); 5] = [
    ("zoom in", "press('ArrowDown'); press('ArrowDown'); press('Enter')"),
    ("zoom out", "press('Escape')"),
    ("search", "$('#search').value = 'north'; $('#search').dispatchEvent(new Event('input'))"),
    ("bottom-up or back", "$('#bottom-up').click()"),
    ("idle on or off", "$('#idle').click()"),
];

fn main() {
    let settings = Settings::parse();
    println!("Medians of {} interleaved rounds, with their range.", settings.rounds);
    against_perf(&settings);
    page(&settings);
}

/// A recording in which each wait is a sample.
fn forest(stacks: u64, waits: u64) -> Recording {
    let flags = ["--exact", "--off-cpu-thresh", "1us", "--buffer-size", "65536"];
    record(&flags, workload("forest").args([stacks, waits].map(|number| number.to_string())))
}

/// A command's wall time in seconds, and its peak memory in MiB.
fn measure(command: &Command) -> [f64; 2] {
    let start = Instant::now();
    let output = wrapped(&["time", "-f", "%M"], command).stdout(Stdio::null()).output().unwrap();
    let (seconds, stderr) =
        (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?}: {stderr}");
    [seconds, stderr.lines().last().unwrap().parse::<f64>().unwrap() / 1024.0]
}

fn against_perf(settings: &Settings) {
    let recordings = [10, 1].map(|part| forest(settings.stacks, settings.samples / part));
    let mut readers = Vec::new();
    for (recording, name) in recordings.iter().zip(["offcpud, a tenth", "offcpud"]) {
        let stats = Perf::Old.read("report", &recording.path, &["--stats"]);
        let samples = stats.split("SAMPLE events:").nth(1).unwrap().split_whitespace().next();
        let size = recording.path.metadata().unwrap().len() >> 20;
        println!("  a recording of {} samples, {size} MiB", samples.unwrap());
        let mut report = offcpud(&["report"]);
        report.arg(&recording.path);
        readers.push((name, report));
    }
    for (perf, name) in [(Perf::Old, "perf 6.1"), (Perf::New, "perf from sid")] {
        let mut report = perf.command("report", &recordings[1].path);
        report.arg("--stdio");
        readers.push((name, report));
    }
    let mut figures = vec![[Series::default(), Series::default()]; readers.len()];
    for round in 0..settings.rounds as usize {
        for index in (0..readers.len()).map(|turn| (turn + round) % readers.len()) {
            let measured = measure(&readers[index].1);
            figures[index].iter_mut().zip(measured).for_each(|(series, value)| series.push(value));
        }
    }
    println!("  {:<18} {:<24} {:<22} time ÷ offcpud's", "", "seconds", "peak MiB");
    for ((name, _), [seconds, memory]) in readers.iter().zip(&figures) {
        let ratio = seconds.over(&figures[1][0]);
        println!(
            "  {name:<18} {:<24} {:<22} {ratio:.2}",
            format!("{seconds:.2}"),
            format!("{memory:.0}")
        );
    }
    println!(
        "  ten times the samples take {:.1} times as long",
        figures[1][0].over(&figures[0][0])
    );
}

fn page(settings: &Settings) {
    let recording = forest(settings.page_stacks, settings.page_stacks);
    let (file, stacks) = (recording.path.with_extension("html"), recording.folded().lines.len());
    let [seconds, _] = measure(offcpud(&["report", "--idle", "-o"]).args([&file, &recording.path]));
    let size = file.metadata().unwrap().len() >> 20;
    println!("\nA page of {stacks} stacks: {size} MiB, written in {seconds:.1} s");
    let browser = Browser::on(&file);
    let loaded = browser.eval("performance.getEntriesByType('navigation')[0].loadEventEnd");
    println!("  ms to load {:.0}, and from an action to its picture:", loaded.as_f64().unwrap());
    let mut figures = ACTIONS.map(|_| Series::default());
    for _ in 0..settings.rounds {
        for (series, (_, action)) in figures.iter_mut().zip(ACTIONS) {
            let milliseconds = browser.eval(&format!(
                "new Promise((done) => {{
                    {KEY} const start = performance.now(); {action};
                    requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
                }})"
            ));
            series.push(milliseconds.as_f64().unwrap());
        }
    }
    for ((name, _), series) in ACTIONS.iter().zip(figures) {
        println!("  {name:<18} {series:.0}");
    }
    browser.assert_no_errors();
}
