//! What has changed between two windows of history.

use super::{QUICK, hang, pause, start_hang_workload};
use crate::support::daemon::Home;
use crate::support::offcpud::offcpud;
use crate::support::process::{run, stdout_of};
use jiff::Timestamp;
use serde_json::Value;

#[test]
fn a_report_and_a_diff_say_what_is_new_against_the_time_before() {
    let (home, mut target) = (Home::new(QUICK), start_hang_workload());
    let daemon = home.watch(&target);
    pause(1000);
    let began = Timestamp::now();
    let waited = hang(&mut target, || pause(1500)).as_secs_f64();
    let ended = Timestamp::now();
    let rate = waited / ended.duration_since(began).as_secs_f64();
    let assert_is_the_hang = |change: &Value| {
        let after = change["after"].as_f64().unwrap();
        assert!(change["before"] == 0.0 && (after - rate).abs() < 0.05 * rate, "{rate}: {change}");
    };

    let window = format!("/profile?since={began}&until={ended}");
    let json = |more: &str| -> Value {
        serde_json::from_str(&daemon.http.get(&format!("{window}&format=json{more}")).text())
            .unwrap()
    };
    let lock_in = |changes: &Value| {
        changes.as_array().unwrap().iter().find(|it| it["reason"] == "lock").unwrap().clone()
    };
    let first = lock_in(&json("")["changes"]["items"]);
    assert_is_the_hang(&first);
    assert!(daemon.http.get(&window).text().contains("Changed against"));
    assert!(
        daemon
            .http
            .get(&window.replace("/profile", "/"))
            .text()
            .contains(first["text"].as_str().unwrap().split(": ").last().unwrap())
    );
    let lacks = |target: &str| daemon.http.get(target).text().contains("history lacks");
    assert_eq!((lacks(&window), lacks("/profile?since=1h")), (false, true));
    assert_eq!(json("&baseline=none").get("changes"), None);
    let itself = json(&format!("&baseline={began}..{ended}"));
    assert_eq!(itself["changes"]["items"], serde_json::json!([]));
    daemon.http.get(&format!("{window}&baseline=1d")).refused(404, "cannot read the baseline");
    daemon.http.get(&format!("{window}&baseline=x")).refused(400, "how much earlier");
    daemon.stop();

    let diff = |flags: &[&str]| {
        let mut diff = offcpud(&["diff", "--format", "json", "--state-dir"]);
        diff.arg(home.path("state")).args(flags);
        diff
    };
    let (before, after) = (format!("..{began}"), format!("{began}..{ended}"));
    let (since, until) = (began.to_string(), ended.to_string());
    for flags in [&[&*before, &after][..], &["--since", &since, "--until", &until]] {
        let json: Value = serde_json::from_str(&stdout_of(&mut diff(flags))).unwrap();
        assert_is_the_hang(&lock_in(&json["stacks"]));
    }
    run(&mut diff(&["soon..later", &after])).failed_saying(&["neither a file nor a window"]);
    run(&mut diff(&[&before, &after, "--since", "1m"])).failed_saying(&["name both sides"]);
}
