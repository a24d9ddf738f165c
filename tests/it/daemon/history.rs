use super::{QUICK, hang, pause, start_hang_workload};
use crate::support::daemon::{Daemon, Home, files_ending};
use crate::support::folded::Folded;
use crate::support::offcpud::offcpud;
use crate::support::peers::Perf;
use crate::support::process::{Process, run, stdout_of, wrapped};
use crate::support::{assert_within, wait_until};
use jiff::Timestamp;
use std::fs;
use std::process::Command;
use std::time::Duration;

fn report(home: &Home, flags: &[&str]) -> Command {
    let mut report = offcpud(&["report", "--state-dir"]);
    report.arg(home.path("state")).args(flags).env("TZ", "<+0530>-5:30");
    report
}

fn folded(home: &Home, flags: &[&str]) -> Folded {
    Folded::parse(&stdout_of(report(home, flags).args(["--format", "folded"])))
}

#[test]
fn a_stall_outlives_a_kill_a_restart_and_compaction() {
    let (home, mut target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    let pid = target.pid().to_string();
    run(&mut home.command(&["-p", &pid])).failed_saying(&["another offcpud", "--state-dir"]);
    let began = Timestamp::now();
    let measured = hang(&mut target, || pause(3500));
    let ended = Timestamp::now();
    let seen = || daemon.http.folded("since=1h").under("serve_request").total();
    wait_until("history has the stall", || seen() >= measured.mul_f64(0.98));
    drop(daemon);

    let stall = |flags: &[&str]| folded(&home, flags).under("serve_request").total();
    assert_within(2.0, stall(&["--since", "1h"]), measured, "while the daemon is down");
    home.watch(&target).stop();
    assert_eq!(files_ending(&home.path("state"), ".data").1, 0);
    assert_within(2.0, stall(&["--since", "1h"]), measured, "after compaction");

    let zone = jiff::tz::TimeZone::fixed(jiff::tz::Offset::from_seconds(19_800).unwrap());
    let local = |time: Timestamp| time.to_zoned_datetime(zone.clone()).time().to_string();
    assert_eq!(stall(&["--since", &local(ended)]), Duration::ZERO);
    let (from, to) = (ended - Duration::from_secs(2), ended - Duration::from_secs(1));
    let inside = stall(&["--since", &from.to_string(), "--until", &local(to)]);
    assert!(inside <= Duration::from_millis(1020));
    let around = stall(&["--since", &local(began), "--until", &from.to_string()])
        + stall(&["--since", &to.to_string()]);
    assert_within(2.0, inside + around, measured, "three adjoining windows");

    let exported = home.path("window.data");
    stdout_of(report(&home, &["--since", "1h", "--comm", "victim", "-o"]).arg(&exported));
    for perf in Perf::BOTH {
        let own = folded(&home, &["--since", "1h"]).thread("victim").total();
        assert_within(0.01, perf.total(&exported), own, "the exported window");
    }
    run(&mut report(&home, &["--until", "2h"])).failed_saying(&["no history", "it begins"]);
}

#[test]
fn a_full_disk_pauses_history_but_not_metrics() {
    let config = format!("{QUICK}history.segment_length = \"1s\"");
    let (home, mut target) = (Home::new(&config), start_hang_workload());
    let state = home.path("state");
    fs::create_dir(&state).unwrap();
    let mount = r#"mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@""#;
    let small_disk = ["unshare", "--mount", "sh", "-c", mount, state.to_str().unwrap()];
    let serve = home.command(&["-p", &target.pid().to_string()]);
    let daemon = Daemon::start(&mut wrapped(&small_disk, &serve));
    let http = daemon.http;
    let first = hang(&mut target, || pause(500));
    let kept = || http.folded("since=1h").under("serve_request").total();
    wait_until("history has the stall", || kept() >= first.mul_f64(0.98));

    let filler = format!("/proc/{}/root{}/filler", daemon.process.pid(), state.display());
    wait_until("history is paused", || {
        let mut file = fs::File::options().create(true).append(true).open(&filler).unwrap();
        assert!(std::io::Write::write_all(&mut file, &vec![1; 8 << 20]).is_err());
        http.metric("offcpud_history_paused", &[]) == 1.0
    });
    daemon.process.await_stderr("history is paused");
    let seconds = || http.metric("offcpud_offcpu_seconds_total", &[]);
    let before = seconds();
    wait_until("the counters have risen", || seconds() > before + 1.5);
    assert!(http.metric("offcpud_history_missed_seconds_total", &[]) > 0.0);
    assert_within(2.0, kept(), first, "what was written before");

    fs::remove_file(filler).expect("the daemon deletes only its own files");
    daemon.process.await_stderr("History has resumed");
    let resumed = Timestamp::now();
    assert!(!http.folded(&format!("since={resumed}")).lines.is_empty());
}

#[test]
fn a_disk_that_does_not_answer_is_reported() {
    // While another process holds a lease on a file, opening it blocks.
    const LEASE: &str = "
import fcntl, signal, sys
signal.signal(signal.SIGIO, signal.SIG_IGN)
file = open(sys.argv[1])
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('ready', flush=True)
sys.stdin.read()";
    let (home, target) = (Home::new(QUICK), start_hang_workload());
    let segment =
        home.path(&format!("state/offcpud-v1-{}.data", Timestamp::now().as_millisecond()));
    fs::create_dir(home.path("state")).unwrap();
    fs::write(&segment, "left open by an earlier run").unwrap();
    let lease = Process::spawn(Command::new("python3").args(["-c", LEASE]).arg(segment));
    lease.await_stdout("ready");
    let daemon = home.watch(&target);
    let paused = || daemon.http.metric("offcpud_history_paused", &[]);
    daemon.process.await_stderr("history is paused");
    assert_eq!(paused(), 1.0);
    lease.finish();
    wait_until("history has resumed", || paused() == 0.0);
}

#[test]
fn an_unusable_directory_or_address_fails_before_the_capture() {
    let home = Home::new("");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, pid) = (taken.local_addr().unwrap().to_string(), std::process::id().to_string());
    let serve = || run(&mut home.command(&["--listen", &address, "-p", &pid]));
    serve().failed_saying(&["cannot listen", "--listen"]);
    fs::remove_dir(home.path("state")).unwrap();
    fs::write(home.path("state"), "mine").unwrap();
    serve().failed_saying(&["cannot keep history", "--state-dir"]);
}
