use super::{QUICK, hang, pause, start_hang_workload};
use crate::support::daemon::{Daemon, Home};
use crate::support::offcpud::offcpud;
use crate::support::peers::{Perf, pprof};
use crate::support::process::{run, stdout_of};
use rustix::process::Signal;
use std::fs;
use std::process::Command;

const TOKEN: &[&str] = &["Authorization: Bearer open-sesame"];

fn home_with_token() -> Home {
    let home = Home::new(&format!("token_file = \"token\"\n{QUICK}"));
    fs::write(home.path("token"), "open-sesame\n").unwrap();
    home
}

#[test]
fn without_the_token_no_address_is_served() {
    let (home, mut target) = (home_with_token(), start_hang_workload());
    let lock = target.await_stdout("ready").replace("ready 0x", "");
    let daemon = home.watch(&target);
    let http = daemon.http;
    hang(&mut target, || pause(1200));

    let objects = "/profile?format=json&by=object";
    assert!(http.get_with(objects, TOKEN).text().contains(&lock));
    let maps = fs::read_to_string(format!("/proc/{}/maps", target.pid())).unwrap();
    let mut secrets: Vec<_> = maps.lines().map(|line| line[..7].to_owned()).collect();
    secrets.push("ffffffff".to_owned());
    secrets.push(u64::from_str_radix(&lock, 16).unwrap().to_string());
    fs::write(home.path("pprof"), http.get("/profile?format=pprof").bytes()).unwrap();
    let mut pages = vec![pprof(&["-raw", home.path("pprof").to_str().unwrap()])];
    for query in ["stacks&explain&idle", "by=object", "format=folded&wakers", "format=json"] {
        pages.push(http.get(&format!("/profile?{query}")).text());
    }
    pages.push(http.get(objects).text());
    for target in ["/", "/profile?format=svg&by=object", "/profile?format=perfetto"] {
        pages.push(String::from_utf8_lossy(&http.get(target).bytes()).into_owned());
    }
    for (page, secret) in pages.iter().flat_map(|page| secrets.iter().map(move |s| (page, s))) {
        let is_it =
            |word: &str| word.len() >= 12 && word.trim_start_matches("0x").starts_with(secret);
        assert!(!page.split(|c: char| !c.is_ascii_alphanumeric()).any(is_it), "{secret}: {page}");
    }

    http.get("/profile?format=perf").refused(401, "needs the token");
    http.get_with("/profile", &["Authorization: Bearer open"]).refused(401, "wrong");
    fs::write(home.path("past.data"), http.get_with("/profile?format=perf", TOKEN).bytes())
        .unwrap();
    assert!(Perf::Old.read("script", &home.path("past.data"), &[]).contains("serve_request"));
    for route in ["/metrics", "/profile"] {
        http.get_with(route, &["Host: rebound.example"]).refused(403, "Host");
    }
}

#[test]
fn off_loopback_only_metrics_and_health_are_open() {
    // In a network of its own, the daemon is still out of everyone's reach.
    // SAFETY: this changes only the calling thread's network, and no descriptor table.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    stdout_of(Command::new("busybox").args(["ip", "link", "set", "lo", "up"]));
    let (home, target) = (home_with_token(), start_hang_workload());
    let flags = ["--listen", "0.0.0.0:0", "-p", &target.pid().to_string()];
    let daemon = Daemon::start(&mut home.command(&flags));
    for route in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(daemon.http.get_with(route, &["Host: node-7"]).status, 200);
    }
    for route in ["/", "/profile", "/stalls", "/debug/pprof/offcpu?seconds=1", "/debug/pprof/store"]
    {
        daemon.http.get(route).refused(401, "needs the token");
        assert_eq!(daemon.http.get_with(route, TOKEN).status, 200);
    }
    let as_a_browser = ["Authorization: Basic YW55Om9wZW4tc2VzYW1l"];
    assert_eq!(daemon.http.get_with("/profile", &as_a_browser).status, 200);
    home.configure(QUICK);
    daemon.process.signal(Signal::HUP);
    daemon.process.await_stderr("Reloaded");
    daemon.http.get_with("/profile", TOKEN).refused(403, "set its token_file");
}

#[test]
fn a_bad_file_leaves_the_old_settings_running() {
    let (home, target) = (home_with_token(), start_hang_workload());
    let daemon = home.watch(&target);
    home.configure("\n[history]\nmax_agee = \"1d\"");
    let check = || run(offcpud(&["serve", "--check-config", "-c"]).arg(home.path("offcpud.toml")));
    check().failed_saying(&["line 3", "max_agee"]);
    daemon.process.signal(Signal::HUP);
    daemon.process.await_stderr("keeping the old settings");
    assert_eq!(daemon.http.metric("offcpud_config_reload_failed", &[]), 1.0);
    assert_eq!(daemon.http.get_with("/profile?format=perf", TOKEN).status, 200);

    home.configure("token_file = \"token\"\ncapture.interval = \"2 S\"");
    fs::write(home.path("token"), "another").unwrap();
    assert!(check().succeeded().stdout.contains("interval = \"2s\""));
    daemon.process.signal(Signal::HUP);
    daemon.process.await_stderr("[capture] has changed, which takes a restart");
    daemon.process.await_stderr("Reloaded");
    daemon.http.get_with("/profile?format=perf", TOKEN).refused(401, "wrong");
    assert_eq!(daemon.http.metric("offcpud_config_reload_failed", &[]), 0.0);
    daemon.stop();
}
