//! Every view shows the same time of goroutines, and none mixes it with that of threads.

use super::{folded, watch};
use crate::support::browser::Browser;
use crate::support::daemon::{Home, files_ending};
use crate::support::folded::Folded;
use crate::support::go::{go_workload, start};
use crate::support::offcpud::offcpud;
use crate::support::process::stdout_of;
use crate::support::terminal::Terminal;
use crate::support::{assert_within, scratch, wait_until};
use std::process::Command;
use std::time::Duration;

/// How many goroutines of `parked` wait for a mutex.
const AT_LOCKS: f64 = 7.0;

#[test]
fn every_format_has_them_and_the_totals_of_threads_do_not() {
    let (target, _) = start(&mut go_workload("parked"));
    let (recording, directory) = (watch(&target, "1s"), scratch());
    let threads = std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().count();
    let seconds = |report: &serde_json::Value, of: &str| {
        Duration::from_secs_f64(report[of]["seconds"].as_f64().unwrap())
    };
    let wall = recording.json(&["--wall"]);
    assert_within(
        5.0,
        seconds(&wall, "totals"),
        seconds(&wall, "recording") * threads as u32,
        "the threads' lives",
    );
    assert!(recording.folded().under("main.recurse").lines.is_empty());

    let all = folded(&recording, &[]).total();
    assert_within(0.01, seconds(&recording.json(&["--goroutines"]), "totals"), all, "JSON");
    let written = |name: &str, flags: &[&str]| {
        let path = directory.path().join(name);
        recording.report(&[&["-o", path.to_str().unwrap()], flags].concat());
        path
    };
    for name in ["a.txt", "a.svg", "a.pftrace"] {
        let bytes = std::fs::read(written(name, &["--goroutines"])).unwrap();
        assert!(String::from_utf8_lossy(&bytes).contains("main.recurse from main.main"), "{name}");
    }
    let mut pprof = Command::new("go");
    let top = stdout_of(
        pprof
            .args(["tool", "pprof", "-top", "-unit=us", "-symbolize=none"])
            .arg(written("a.pprof", &["--goroutines"])),
    );
    let total = top.split_once("us total").unwrap().0.rsplit(' ').next().unwrap();
    assert_within(0.01, Duration::from_secs_f64(total.parse::<f64>().unwrap() / 1e6), all, "pprof");

    let export = written("a.data", &["--goroutines", "--reason", "lock"]);
    let periods =
        stdout_of(Command::new("perf").args(["script", "-F", "period", "-i"]).arg(&export));
    let sum =
        Duration::from_nanos(periods.split_whitespace().map(|it| it.parse::<u64>().unwrap()).sum());
    assert_within(0.01, sum, folded(&recording, &["--reason", "lock"]).total(), "perf");
    assert_eq!(stdout_of(offcpud(&["report", "-f", "folded"]).arg(export)), "");

    let browser = Browser::on(&written("a.html", &["--idle"]));
    let legend = || browser.text("#legend");
    assert!(!legend().contains("lock"), "{}", legend());
    browser.eval("($('#view').value = 'goroutines', $('#view').dispatchEvent(new Event('input')))");
    assert!(legend().contains("lock") && legend().contains("network"), "{}", legend());
    browser.assert_no_errors();
}

#[test]
fn top_switches_to_them_and_back() {
    let (target, _) = start(&mut go_workload("parked"));
    let top =
        Terminal::run(&format!("$OFFCPUD top -p {} -i 200ms -w 1s --by thread", target.pid()));
    top.await_screen(&["g goroutines", "100% is one thread"]);
    top.press(&["g"]);
    top.await_screen(&["100% is one goroutine", "main.recurse from main.main", "lock 100%"]);
    top.press(&["g"]);
    top.await_screen(&["100% is one thread"]);
}

#[test]
fn the_daemon_keeps_them_in_metrics_of_their_own_and_in_history() {
    let (target, _) = start(&mut go_workload("parked"));
    let home = Home::new("[capture]\ninterval = \"1s\"\ngoroutine_budget = 20");
    let daemon = home.watch(&target);
    let locked = |metric| daemon.http.metric(metric, &["reason=\"lock\"", "idle=\"false\""]);
    wait_until("three seconds are counted", || {
        locked("offcpud_goroutine_seconds_total") > 3.0 * AT_LOCKS
    });
    assert!(locked("offcpud_wait_reason_seconds_total") < 0.1);
    assert!(daemon.http.metric("offcpud_goroutine_spacing_seconds", &[]) > 0.1);
    assert!(!daemon.http.folded("since=1h&goroutines").under("main.recurse").lines.is_empty());
    let now = jiff::Timestamp::now();
    daemon.stop();

    assert_eq!(files_ending(&home.path("state"), ".data").1, 0);
    let [since, until] = [2300, 800].map(|ago| (now - Duration::from_millis(ago)).to_string());
    let mut report = offcpud(&[
        "report",
        "--goroutines",
        "--reason",
        "lock",
        "-f",
        "folded",
        "--since",
        &since,
        "--until",
        &until,
    ]);
    let window = Folded::parse(&stdout_of(report.arg("--state-dir").arg(home.path("state"))));
    assert_within(
        15.0,
        window.total(),
        Duration::from_secs_f64(1.5 * AT_LOCKS),
        "a window of 1.5 s",
    );
}
