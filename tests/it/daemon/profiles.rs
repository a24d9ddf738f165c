use super::{QUICK, hang, pause, start_hang_workload};
use crate::support::assert_within;
use crate::support::daemon::{Answer, Home};
use crate::support::peers::{pprof, pprof_total};
use std::time::Duration;

#[test]
fn go_tool_pprof_reads_the_next_seconds_of_a_hang() {
    let (home, mut target) = (Home::new(""), start_hang_workload());
    let daemon = home.watch(&target);
    let url = format!("http://127.0.0.1:{}/debug/pprof/offcpu?seconds=2", daemon.http.0);
    hang(&mut target, || {
        pause(200);
        let top = pprof(&["-top", "-cum", "-tagfocus=reason=lock", &url]);
        assert!(top.contains("Type: off-cpu") && top.contains("serve_request"), "{top}");
        assert!(!top.contains("hold_lock"), "{top}");
        assert_within(2.0, pprof_total(&top), Duration::from_secs(2), "one thread's two seconds");
    });
}

#[test]
fn a_past_window_comes_in_any_format_and_holds_only_its_own_time() {
    let (home, mut target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    let before = jiff::Timestamp::now();
    let measured = hang(&mut target, || pause(1500));
    let http = daemon.http;

    let folded = http.folded("since=1h");
    assert_within(2.0, folded.under("serve_request").total(), measured, "the hang");
    let earlier = http.folded(&format!("since=1h&until={before}"));
    assert!(earlier.thread("victim").lines.is_empty(), "{earlier}");
    assert!(!earlier.under("stay_calm").lines.is_empty(), "{earlier}");
    assert!(http.folded("since=1h&cgroup=/elsewhere").lines.is_empty());
    assert!(http.get("/profile?since=1h").text().contains("serve_request"));

    let json = |target| serde_json::from_slice::<serde_json::Value>(&http.get(target).bytes());
    let by_thread = json("/profile?since=1h&format=json&by=thread&comm=victim").unwrap();
    let seconds = |value: &serde_json::Value| Duration::from_secs_f64(value.as_f64().unwrap());
    assert_eq!(by_thread["rows"].as_array().unwrap().len(), 1);
    assert!(seconds(&by_thread["rows"][0]["seconds"]) >= measured.mul_f64(0.98));
    let stalls = json("/stalls?since=1h&steps=7&comm=victim").unwrap();
    let all = stalls["reasons"].as_object().unwrap().values().flat_map(|s| s.as_array().unwrap());
    let stalled = all.map(seconds).sum();
    assert_within(2.0, stalled, folded.thread("victim").total(), "the series of stalls");
}

#[test]
fn requests_beyond_the_limits_get_a_quick_refusal() {
    let (home, target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    let http = daemon.http;
    let silent = http.connect().unwrap();
    for (target, status, words) in [
        ("/debug/pprof/offcpu?seconds=301", 400, "1..=300"),
        ("/debug/pprof/offcpu?seconds=x", 400, "seconds"),
        ("/profile?since=30x", 400, "such as 15m"),
        ("/profile?since=5m&until=10m", 400, "before it begins"),
        ("/profile?format=pdf", 400, "folded"),
        ("/profile?rules=/etc/passwd", 400, "is none of since, until"),
        ("/profile?since=2001-01-01&until=2001-01-02", 404, "has no history"),
        ("/nothing", 404, "/metrics"),
        (&format!("/profile?comm={}", "a".repeat(3000)), 414, "2048 bytes"),
    ] {
        http.get(target).refused(status, words);
    }
    http.get_with("/metrics", &[&format!("X-Long: {}", "a".repeat(70_000))]).refused(431, "");

    let places = || http.get("/profile?since=2001-01-01&until=2001-01-02").status;
    let mut profiles = Vec::new();
    crate::support::wait_until("all places are taken", || {
        profiles.push(http.send("/debug/pprof/offcpu?seconds=300", &[]));
        places() == 429
    });
    assert!(profiles.len() >= 4);
    assert_eq!(http.get("/healthz").text(), "ok\n");
    drop(profiles);
    crate::support::wait_until("clients that left have given up their places", || places() == 404);
    Answer::read(silent).refused(408, "");
}
