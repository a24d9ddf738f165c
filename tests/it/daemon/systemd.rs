use super::priority::favoured_threads;
use super::{hang, pause};
use crate::support::daemon::Port;
use crate::support::guest::is_inside;
use crate::support::offcpud::binary;
use crate::support::process::{Process, run, stdout_of, wrapped};
use crate::support::systemd::guest_with_systemd;
use crate::support::{repository, wait_until};
use rustix::thread::CapabilitySet;
use std::fs;
use std::process::Command;

const CONFIG: &str = "/etc/offcpud/offcpud.toml";
const HTTP: Port = Port(9747);

fn systemctl(arguments: &[&str]) -> Command {
    let mut command = Command::new("systemctl");
    command.args(arguments).arg("offcpud");
    command
}

fn property(name: &str) -> String {
    stdout_of(&mut systemctl(&["show", "--value", "-p", name])).trim().to_owned()
}

#[test]
fn the_unit_starts_serves_reloads_restarts_and_stops_cleanly() {
    if !is_inside() {
        let test = "daemon::systemd::the_unit_starts_serves_reloads_restarts_and_stops_cleanly";
        return guest_with_systemd()
            .file_at(binary(), "/usr/bin/offcpud")
            .file_at(repository("systemd/offcpud.service"), "/lib/systemd/system/offcpud.service")
            .file_at(repository("systemd/offcpud.toml"), CONFIG)
            .workloads(&["hang", "bpf_objects"])
            .pass_tests(&["--exact", test, "--nocapture"]);
    }
    assert_eq!(fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap(), "3\n");
    let objects = || stdout_of(&mut Command::new("/workloads/bpf_objects"));
    let before = objects();
    stdout_of(&mut systemctl(&["start"]));
    assert_eq!(HTTP.get("/healthz").status, 200);
    assert_ne!(objects(), before);
    HTTP.await_ready();
    it_is_confined();
    assert!(favoured_threads(&property("MainPID")) >= 2);
    it_names_another_users_stall();
    it_reloads();

    let first = property("MainPID");
    stdout_of(&mut systemctl(&["kill", "--signal=KILL"]));
    wait_until("it runs again", || {
        property("MainPID") != first && property("SubState") == "running"
    });
    assert!(HTTP.folded("since=1h").thread("victim").heaviest().has("serve_request"));

    stdout_of(&mut systemctl(&["stop"]));
    assert_eq!((property("Result"), property("ExecMainStatus")), ("success".into(), "0".into()));
    wait_until("no BPF object is left", || objects() == before);
    let report = stdout_of(Command::new("offcpud").args(["report", "--since", "1h", "--top", "0"]));
    assert!(report.contains("serve_request"), "{report}");
}

fn it_is_confined() {
    for task in fs::read_dir(format!("/proc/{}/task", property("MainPID"))).unwrap() {
        let Ok(status) = fs::read_to_string(task.unwrap().path().join("status")) else { continue };
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        let permitted = u64::from_str_radix(field("CapPrm:\t"), 16).unwrap();
        assert_eq!(permitted & CapabilitySet::SYS_ADMIN.bits(), 0, "{status}");
        assert!(!field("Uid:\t").starts_with("0\t"), "{status}");
    }
    let first_ping = property("WatchdogTimestampMonotonic");
    wait_until("it pings again", || property("WatchdogTimestampMonotonic") != first_ping);
    let rate = ["security", "--offline=true", "--threshold=30", "offcpud.service"];
    let rating = stdout_of(Command::new("systemd-analyze").args(rate));
    println!("{}", rating.lines().last().unwrap());
}

fn it_names_another_users_stall() {
    fs::create_dir_all("/home/alice").unwrap();
    fs::copy("/workloads/hang", "/home/alice/hang").unwrap();
    stdout_of(
        Command::new("sh").args(["-c", "chown -R 1000 /home/alice; chmod -R 700 /home/alice"]),
    );
    let alice = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"];
    let mut target = Process::spawn(&mut wrapped(&alice, &Command::new("/home/alice/hang")));
    let gauge = || HTTP.metric("offcpud_longest_open_wait_seconds", &["kind=\"lock\""]);
    hang(&mut target, || wait_until("the hang shows", || gauge() > 1.0));
    pause(100);
    let folded = HTTP.folded("since=1h").thread("victim");
    let stall = folded.heaviest();
    assert!(stall.has("serve_request") && stall.has("futex_wait_[k]"), "{folded}");
    assert!(HTTP.metric("offcpud_cgroup_info", &["unit=\"script.service\""]) == 1.0);
}

fn it_reloads() {
    // It is in procps, which a minimal Debian lacks.
    fs::remove_file("/bin/kill").unwrap();
    let token = || HTTP.get_with("/profile?format=perf", &["Authorization: Bearer sesame"]).status;
    assert_eq!(token(), 403);
    stdout_of(Command::new("sh").args(["-c", "umask 077; echo sesame > /etc/offcpud/token"]));
    fs::write(CONFIG, "token_file = \"token\"").unwrap();
    stdout_of(&mut systemctl(&["reload"]));
    wait_until("the token counts", || token() == 200);
    fs::write(CONFIG, "token_fiel = \"token\"").unwrap();
    assert!(!run(&mut systemctl(&["reload"])).status.success());
    assert_eq!(token(), 200);
    fs::write(CONFIG, "").unwrap();
}
