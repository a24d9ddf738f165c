//! Real recordings, read back by perf, hotspot's parser and `offcpud report`.

use crate::record::{TOLERANCE, ready, time_of};
use crate::support::cgroup::Cgroup;
use crate::support::folded::Folded;
use crate::support::offcpud::{Recorder, Recording, binary, offcpud, record};
use crate::support::peers::{Perf, hotspot_parser};
use crate::support::process::{Process, run, stdout_of, wrapped};
use crate::support::servers::Postgres;
use crate::support::workload::{Measured, workload};
use crate::support::{assert_within, scratch, wait_until};
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// The samples that `perf script` shows, as thread and period.
fn samples(perf: Perf, file: &Path) -> Vec<(u32, Duration)> {
    let sample = |line: &str| {
        let (tid, period) = line.trim().split_once(' ').unwrap();
        (tid.parse().unwrap(), Duration::from_nanos(period.trim().parse().unwrap()))
    };
    perf.read("script", file, &["-F", "tid,period"]).lines().map(sample).collect()
}

/// The periods that `perf report --sort KEY` shows.
fn periods_by(perf: Perf, file: &Path, key: &str) -> BTreeMap<String, Duration> {
    let fields = format!("period,{key}");
    let flags = ["--stdio", "-q", "--no-children", "-g", "none", "--sort", key, "-F", &fields];
    let mut periods = BTreeMap::new();
    for line in perf.read("report", file, &flags).lines().filter(|line| !line.trim().is_empty()) {
        let (period, key) = line.trim().split_once(' ').unwrap();
        *periods.entry(key.trim().to_owned()).or_default() +=
            Duration::from_nanos(period.parse().unwrap());
    }
    periods
}

#[track_caller]
fn assert_same_times<K: Ord + std::fmt::Debug>(
    perf: Perf,
    theirs: &BTreeMap<K, Duration>,
    ours: &BTreeMap<K, Duration>,
) {
    // JSON's seconds are floats.
    let close = |(a, b): (&Duration, &Duration)| a.abs_diff(*b) < Duration::from_micros(1);
    let same = theirs.keys().eq(ours.keys()) && theirs.values().zip(ours.values()).all(close);
    assert!(same, "{perf:?} perf has {theirs:?}\noffcpud has {ours:?}");
}

#[track_caller]
fn assert_perf_agrees(recording: &Recording) {
    let rows = recording.threads();
    let ours = rows.iter().map(|row| (row.tid, time_of(&rows, row.tid))).collect();
    for perf in Perf::BOTH {
        let mut theirs = BTreeMap::new();
        for (tid, period) in samples(perf, &recording.path) {
            *theirs.entry(tid).or_default() += period;
        }
        assert_same_times(perf, &theirs, &ours);
        assert_same_times(perf, &periods_by(perf, &recording.path, "cgroup"), &recording.cgroups());
    }
}

#[test]
fn perf_gives_the_threads_symbols_and_sums_of_a_command() {
    let recording = record(&[], &workload("record/mix"));
    assert_perf_agrees(&recording);
    for perf in Perf::BOTH {
        assert_eq!(perf.read("evlist", &recording.path, &[]).trim(), "offcpu-time");
        let names = periods_by(perf, &recording.path, "comm");
        for name in ["brief", "napper", "holder", "dormant"] {
            let measured = Measured::labelled(&recording.stdout, name).waited;
            assert!(names[name] >= measured.mul_f64(1.0 - TOLERANCE / 100.0), "{name}: {names:?}");
            let script = perf.read("script", &recording.path, &["-c", name, "-F", "ip,sym"]);
            for symbol in [name, "timed_main", "hrtimer_nanosleep"] {
                assert!(script.contains(symbol), "{perf:?} perf lacks {symbol}:\n{script}");
            }
        }
    }
}

#[test]
fn perf_names_a_process_that_ran_before_the_start_and_its_cgroup() {
    let cgroup = Cgroup::v2();
    let edges = Process::spawn(&mut cgroup.enclose(&workload("record/edges")));
    edges.await_stdout("ready");
    let recording = Recorder::attach(&edges, &["-d", "300ms"]).finish();
    assert_eq!(Vec::from_iter(recording.cgroups().keys()), [&cgroup.path]);
    assert_perf_agrees(&recording);
    for perf in Perf::BOTH {
        let script = perf.read("script", &recording.path, &["-c", "woken", "-F", "ip,sym"]);
        assert!(script.contains(" doze\n"), "{perf:?} perf:\n{script}");
        let ids = perf.read("buildid-list", &recording.path, &[]);
        assert!(ids.contains("/edges") && ids.contains("[kernel.kallsyms]"), "{ids}");
    }
}

#[test]
fn long_waits_are_samples_of_their_own_and_short_ones_are_summed() {
    let flags = ["--off-cpu-thresh", "150", "--drain-interval", "60s"];
    let short = record(&flags, workload("sleeper").args(["100", "1"]));
    let long = record(&flags, workload("sleeper").args(["4", "160"]));
    for perf in Perf::BOTH {
        assert!(samples(perf, &short.path).len() < 50);
        let sample = |line: &str| {
            let (end, period) = line.split_once(':').unwrap();
            (end.trim().parse::<f64>().unwrap(), period.trim().parse::<f64>().unwrap() / 1e9)
        };
        let script = perf.read("script", &long.path, &["--ns", "-F", "time,period"]);
        let direct: Vec<_> = script.lines().map(sample).filter(|wait| wait.1 >= 0.15).collect();
        assert!(direct.len() >= 4, "{script}");
        for pair in direct.windows(2) {
            let ((earlier_end, _), (end, length)) = (pair[0], pair[1]);
            assert!(end - length >= earlier_end - 1e-3, "waits overlap:\n{script}");
        }
    }
}

#[test]
fn hotspots_parser_reads_every_sample() {
    let recording = record(&[], &workload("record/mix"));
    let statistics = stdout_of(hotspot_parser(&recording.path).arg("--print-stats"));
    let expected = format!("samples: {}\n", samples(Perf::Old, &recording.path).len());
    assert!(statistics.contains(&expected), "not {expected}{statistics}");
    let stream = stdout_of(&mut hotspot_parser(&recording.path));
    assert!(stream.contains("timed_main") && stream.contains("offcpu-time"));
}

#[test]
fn postgresql_under_pgbench_has_equal_totals_in_perf_and_offcpud() {
    let postgres = Postgres::start(&[]);
    stdout_of(postgres.client("pgbench").args(["--initialize", "--quiet"]));
    let recorder = Recorder::start(&["-G", postgres.cgroup.argument()]);
    stdout_of(postgres.client("pgbench").args(["--client=8", "--time=4"]));
    let recording = recorder.stop();

    assert_perf_agrees(&recording);
    let backends = recording.folded().under("PostgresMain");
    assert!(backends.total() > Duration::from_secs(8), "{backends}");
    let postmaster = time_of(&recording.threads(), postgres.process.pid());
    assert_within(10.0, postmaster, crate::record::length(&recording), "the idle postmaster");
}

/// The total that every reader finds in a file that was not finished.
#[track_caller]
fn total_of_unfinished(file: &Path) -> Duration {
    let report = run(offcpud(&["report", "--format", "folded"]).arg(file)).succeeded();
    assert!(report.stderr.contains("is unfinished"), "{}", report.stderr);
    let folded = Folded::parse(&report.stdout);
    assert!(!folded.under("idle").lines.is_empty(), "{folded}");
    for perf in Perf::BOTH {
        assert_within(0.1, perf.total(file), folded.total(), "perf's total");
    }
    stdout_of(hotspot_parser(file).arg("--print-stats"));
    folded.total()
}

#[test]
fn a_killed_recorder_leaves_a_file_with_every_drain_so_far() {
    let crowd = ready("record/crowd", &["1"]);
    let recorder = Recorder::attach(&crowd, &["--drain-interval", "200ms"]);
    let enough = Duration::from_secs(2);
    wait_until("the growing file holds a second of both threads", || {
        let report = run(offcpud(&["report", "--format", "folded"]).arg(&recorder.path));
        Folded::parse(&report.stdout).total() >= enough
    });
    recorder.process.signal(Signal::KILL);
    wait_until("it dies", || recorder.process.has_exited());
    assert!(total_of_unfinished(&recorder.path) >= enough);
}

#[test]
fn a_full_disk_is_reported_and_leaves_a_file_that_opens() {
    let (crowd, directory) = (ready("record/crowd", &["200"]), scratch());
    let script = r#"mkdir small && mount -t tmpfs -o size=1m tmpfs small && cd small || exit 0
                    "$@"; status=$?; cp offcpu.data ..; exit $status"#;
    let mut record = offcpud(&["record", "--drain-interval", "100ms", "-d", "150s", "-p"]);
    record.arg(crowd.pid().to_string()).current_dir(&directory);
    run(&mut wrapped(&["unshare", "--mount", "sh", "-c", script, "sh"], &record))
        .failed_saying(&["space"]);
    let file = directory.path().join("offcpu.data");
    assert!(fs::metadata(&file).unwrap().len() > 800 << 10);
    total_of_unfinished(&file);
}

#[test]
fn ten_drains_of_a_thousand_idle_threads_stay_under_10_mb() {
    // 30 s at the default settings, ten times as fast.
    let crowd = ready("record/crowd", &["1000"]);
    let flags = ["-d", "3s", "--drain-interval", "300ms", "--off-cpu-thresh", "50"];
    let recording = Recorder::attach(&crowd, &flags).finish();
    assert_eq!(recording.threads().len(), 1001);
    let size = fs::metadata(&recording.path).unwrap().len();
    assert!(size < 10_000_000, "{size} bytes");
}

#[test]
fn the_file_does_not_grow_with_the_number_of_switches() {
    let cpu = rustix::thread::sched_getcpu().to_string();
    let recording = record(&["--exact"], workload("pingpong").args([&cpu, "2000"]));
    let (size, (_, waits)) = (fs::metadata(&recording.path).unwrap().len(), recording.tally(&[]));
    assert!(size < 1_000_000 && waits > 10_000, "{size} bytes for {waits} waits");
}

#[test]
fn report_needs_no_root_and_writes_where_it_is_told() {
    let recording = record(&[], workload("sleeper").args(["3", "50"]));
    let directory = scratch();
    for (source, name) in [(&binary(), "offcpud"), (&recording.path, "offcpu.data")] {
        fs::copy(source, directory.path().join(name)).unwrap();
        std::os::unix::fs::chown(directory.path().join(name), Some(65534), None).unwrap();
    }
    fs::set_permissions(&directory, fs::Permissions::from_mode(0o777)).unwrap();
    let mut report = Command::new("setpriv");
    report.args(["--reuid=65534", "--regid=65534", "--clear-groups", "./offcpud", "report"]);
    stdout_of(report.args(["--format", "folded", "-o", "out.txt"]).current_dir(&directory));
    let written = fs::read_to_string(directory.path().join("out.txt")).unwrap();
    assert_eq!(written, recording.report(&["--format", "folded"]));
    assert!(written.contains(";main;outer;inner;"), "{written}");
}

#[test]
fn the_demo_shows_its_lock_and_its_disk() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let report = record(&[], workload("shop").arg(directory.path()).arg("1")).report(&[]);
    for words in ["checkout", "reserve_stock", "lock", "journal", "sync_each_entry", "disk"] {
        assert!(report.contains(words), "the report lacks {words:?}:\n{report}");
    }
}
