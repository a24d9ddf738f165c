use super::{QUICK, hang, pause, start_hang_workload};
use crate::support::cgroup::Cgroup;
use crate::support::daemon::{Daemon, Home};
use crate::support::process::{Process, run};
use crate::support::servers::Prometheus;
use crate::support::workload::workload;
use crate::support::{assert_within, wait_until};
use std::fs;
use std::process::Command;
use std::time::Duration;

const SECONDS: &str = "offcpud_offcpu_seconds_total";

#[test]
fn promtool_finds_no_fault_and_cgroups_are_labelled_capped_and_expired() {
    let (uid, id) = ("0f3c9a52-7b1e-4d68-9c21-5e8a7d4b6f10", "ab12".repeat(16));
    let home = Home::new(&format!(
        "{QUICK}[metrics]\npod_logs = \"pods\"\nmax_cgroups = 2\nexpire_after = \"2s\""
    ));
    fs::create_dir_all(home.path(&format!("pods/shop_cart-7d9f_{uid}"))).unwrap();
    let root = Cgroup::v2();
    let pod = root.child(&format!("kubepods-pod{}.slice", uid.replace('-', "_")));
    let container = pod.child(&format!("cri-containerd-{id}.scope"));
    let (odd, late) = (root.child("a\"b\\x2d \x1b.service"), root.child("late"));
    let start = |cgroup: &Cgroup| {
        let target = Process::spawn(&mut cgroup.enclose(&workload("hang")));
        target.await_stdout("ready");
        target
    };
    let (in_container, _in_odd) = (start(&container), start(&odd));
    let daemon = Daemon::start(&mut home.command(&["-G", root.argument()]));
    let http = daemon.http;

    let labels = [&format!("container_id=\"{id}\""), "namespace=\"shop\"", "pod=\"cart-7d9f\""];
    wait_until("the pod is named", || http.metric("offcpud_cgroup_info", &labels) == 1.0);
    assert_eq!(http.metric("offcpud_cgroup_info", &[r#"unit="a\"b\\x2d \\x1b.service""#]), 1.0);
    let _in_late = start(&late);
    wait_until("there is other", || http.metric(SECONDS, &["cgroup=\"other\""]) > 0.0);
    assert_eq!(http.metric(SECONDS, &["/late"]), 0.0);

    fs::write(home.path("page"), http.get("/metrics").text()).unwrap();
    let check = ["-c", "promtool check metrics < \"$0\""];
    let checked = run(Command::new("sh").args(check).arg(home.path("page"))).succeeded();
    assert_eq!(checked.stdout + &checked.stderr, "");

    drop(in_container);
    wait_until("the dead cgroup has made room", || http.metric(SECONDS, &["/late"]) > 0.0);
    assert!(!http.get("/metrics").text().contains(&id));
}

#[test]
fn a_hang_shows_while_it_lasts_and_is_counted_once() {
    let (home, mut target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    let longest = || daemon.http.metric("offcpud_longest_open_wait_seconds", &["kind=\"lock\""]);
    let labels = ["reason=\"lock\"", "idle=\"false\""];
    let locked = || daemon.http.metric("offcpud_wait_reason_seconds_total", &labels);
    assert_eq!(longest(), 0.0);
    let measured = hang(&mut target, || {
        let mut last = 0.0;
        wait_until("the hang is three seconds old", || {
            let before = std::mem::replace(&mut last, locked());
            assert!(last >= before);
            longest() >= 3.0 && last >= 3.0
        });
    });
    wait_until("the hang is over", || longest() == 0.0);
    pause(1100);
    let ready = daemon.http.metric("offcpud_wait_reason_seconds_total", &["reason=\"runqueue\""]);
    let (blocked, measured) = (locked(), measured.as_secs_f64());
    assert!((0.98 * measured - ready..1.02 * measured).contains(&blocked), "{blocked} {measured}");
    let histogram = |suffix, le| daemon.http.metric(&format!("offcpud_wait_duration{suffix}"), le);
    assert!(histogram("_seconds_count", &[]) > histogram("_seconds_bucket", &["le=\"2.147"]));
}

#[test]
fn prometheus_computes_the_rate_that_a_workload_measured() {
    const RANGE: f64 = 15.0;
    /// Counters trail by one default interval.
    const LAG: f64 = 3.0;
    let (home, target) = (Home::new(""), Process::spawn(&mut workload("duty")));
    let daemon = home.watch(&target);
    let job = format!(
        "scrape_configs: [{{job_name: offcpud, scrape_interval: 500ms, \
         static_configs: [{{targets: ['127.0.0.1:{}']}}]}}]",
        daemon.http.0
    );
    let prometheus = Prometheus::start(&job);
    wait_until("Prometheus has scraped", || prometheus.query(SECONDS).is_some());
    std::thread::sleep(Duration::from_secs_f64(RANGE + 1.0));
    let (now, rate) = prometheus.query(&format!("sum(rate({SECONDS}[{RANGE}s]))")).unwrap();

    let output = target.stdout();
    let readings: Vec<[f64; 2]> = (output.lines().rev().skip(1))
        .map(|line| [1, 2].map(|at| line.split(' ').nth(at).unwrap().parse::<f64>().unwrap() / 1e9))
        .collect();
    let before = |time| *readings.iter().find(|[wall, _]| *wall <= time).unwrap();
    let (first, last) = (before(now - LAG - RANGE), before(now - LAG));
    let measured = (last[1] - first[1]) / (last[0] - first[0]);
    println!("rate {rate:.4}, measured {measured:.4}");
    let [rate, measured] = [rate, measured].map(Duration::from_secs_f64);
    assert_within(3.0, rate, measured, "seconds waited per second");
}
