//! The default report leads to the cause, and lets healthy servers be.

use super::{folded, shop, watch};
use crate::analysis::{on_disk, slow_disk_cgroup};
use crate::support::daemon::Port;
use crate::support::go::{go_workload, start};
use crate::support::offcpud::{Recorder, Recording};
use crate::support::process::Process;
use crate::support::{free_port, scratch, wait_until};
use serde_json::Value;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;

/// The verdict's sentences and the first finding.
fn diagnose(target: &Process, length: &str) -> (String, Value) {
    let recording = watch(target, length);
    println!("{}", recording.report(&["--explain"]));
    let mut report = recording.json(&[]);
    assert_eq!(report["verdict"]["status"], "stalled");
    assert!(!report["verdict"].to_string().contains("not seen"));
    (report["verdict"]["sentences"].to_string(), report["findings"][0].take())
}

/// The same for a scene under load, and the address of its peer, which answers after `delay`.
fn diagnose_service(scene: &str, delay: &str) -> (String, Value, String) {
    let (_peer, peer) = shop(&["peer", delay]);
    let (server, address) = shop(&[scene, &peer]);
    let _clients = shop(&["clients", &format!("http://{address}")]);
    let (sentences, finding) = diagnose(&server, "2s");
    let port = address.split_once(':').unwrap().1;
    assert_eq!(finding["clients"]["service"], format!(":{port}"));
    (sentences, finding, peer)
}

fn has(stack: &Value, function: &str) -> bool {
    stack.as_array().unwrap().iter().any(|frame| frame == function)
}

#[test]
fn a_mutex_that_is_held_across_an_http_call_leads_to_the_peer() {
    let (sentences, finding, peer) = diagnose_service("mutex", "100ms");
    assert!(finding["reason"] == "lock" && has(&finding["stack"], "main.(*prices).quote"));
    assert!((5.0..7.5).contains(&finding["goroutines"]["mean"].as_f64().unwrap()));
    let root = &finding["roots"][0];
    assert!(has(&root["stack"], "main.(*prices).fetch") && root["share"].as_f64().unwrap() > 0.7);
    assert_eq!((&root["peers"][0], &root["guessed"]), (&peer.into(), &true.into()));
    assert!(sentences.contains("probably goes back to"));
}

#[test]
fn a_mutex_that_is_held_while_computing_leads_to_that_code() {
    let (_, finding, _) = diagnose_service("busy", "0s");
    assert_eq!(finding["reason"], "lock");
    let roots = finding["roots"].as_array().unwrap();
    assert!(roots.iter().any(|it| it["reason"] == "running" && has(&it["stack"], "main.crunch")));
    assert!(finding["unexplained"].as_f64().unwrap() < 0.4);
}

#[test]
fn handlers_that_wait_for_a_silent_peer_name_it() {
    for (scene, function) in [("http", "main.(*prices).relay"), ("socket", "main.(*prices).ask")] {
        let (sentences, finding, peer) = diagnose_service(scene, "1h");
        assert!(has(&finding["roots"][0]["stack"], function));
        assert!(
            sentences.contains(&format!("8 goroutines of shop waiting for a reply from {peer}"))
        );
    }
}

#[test]
fn producers_at_a_full_channel_lead_to_the_consumers_disk() {
    let directory = on_disk();
    let cgroup = slow_disk_cgroup(directory.path());
    let (target, _) =
        start(cgroup.enclose(go_workload("shop").arg("channel")).current_dir(directory.path()));
    let (sentences, finding) = diagnose(&target, "2s");
    assert!(finding["what"] == "room in a channel" && has(&finding["stack"], "main.produce"));
    let root = &finding["roots"][0];
    assert!(root["reason"] == "disk" && has(&root["stack"], "main.store"));
    assert!(sentences.contains("/journal"));
}

#[test]
fn goroutines_that_pile_up_are_a_finding_with_their_rate() {
    let (target, _) = shop(&["leak"]);
    let (sentences, finding) = diagnose(&target, "6s");
    assert!(sentences.contains("pile up") && has(&finding["stack"], "main.abandon"));
    let rate = finding["goroutines"]["growth"]["per_second"].as_f64().unwrap();
    assert!((36.0..44.0).contains(&rate), "{rate}");
}

#[test]
fn a_connection_whose_last_data_wants_no_answer_is_no_waiting_client() {
    let (server, address) = start(go_workload("shop").arg("acknowledged"));
    let mut connection = TcpStream::connect(&address[0]).unwrap();
    connection.write_all(b"fine").unwrap();
    let report = watch(&server, "1500ms").json(&BLOCKED);
    assert!(
        report["clients"] == serde_json::json!([]) && report["findings"][0].is_null(),
        "{report}"
    );
}

/// Other tests can really starve a server of the CPU, which is rightly a finding.
const BLOCKED: [&str; 2] =
    ["--reason", "lock,condvar,disk,pagefault,network,pipe,poll,sleep,child,stopped,other"];

/// Records a server while `call` is made again and again.
fn assert_healthy(server: &Process, function: &str, call: impl Fn() + Sync) {
    let pid = server.pid();
    let recording = std::thread::scope(|scope| {
        let recording = scope.spawn(move || watch_pid(pid));
        while !recording.is_finished() {
            call();
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        recording.join().unwrap()
    });
    println!("{}", recording.report(&["--explain"]));
    let (report, folded) = (recording.json(&BLOCKED), folded(&recording, &[]));
    assert!(folded.whole_share() > 0.99 && folded.to_string().contains(function));
    assert_eq!(report["verdict"]["status"], "clear");
}

fn watch_pid(pid: u32) -> Recording {
    Recorder::start(&["-d", "5s", "-p", &pid.to_string()]).finish()
}

fn ready(address: SocketAddr, path: &str) -> Port {
    let http = Port(address.port());
    wait_until("it answers", || http.connect().is_ok() && http.get(path).status == 200);
    http
}

#[test]
fn a_healthy_prometheus_raises_no_alarm() {
    let (directory, address) = (scratch(), SocketAddr::from((Ipv4Addr::LOCALHOST, free_port())));
    let job = format!(
        "{{job_name: own, scrape_interval: 1s, static_configs: [{{targets: ['{address}']}}]}}"
    );
    std::fs::write(directory.path().join("config"), format!("scrape_configs: [{job}]")).unwrap();
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=config",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let server = Process::spawn(command.current_dir(directory.path()));
    let http = ready(address, "/-/ready");
    assert_healthy(&server, "scrape.(*Manager).Run", || {
        drop(http.get("/api/v1/query?query=up").text())
    });
}

#[test]
fn a_healthy_etcd_raises_no_alarm() {
    // A shared disk does stall now and then, which is rightly a finding.
    let directory = tempfile::tempdir_in("/dev/shm").unwrap();
    let [client, peer] = [(); 2].map(|()| SocketAddr::from((Ipv4Addr::LOCALHOST, free_port())));
    let mut command = Command::new("etcd");
    command.args([
        "--data-dir=data",
        "--enable-v2",
        &format!("--initial-cluster=default=http://{peer}"),
    ]);
    command.args(
        ["listen-client", "advertise-client"].map(|it| format!("--{it}-urls=http://{client}")),
    );
    command.args(
        ["listen-peer", "initial-advertise-peer"].map(|it| format!("--{it}-urls=http://{peer}")),
    );
    let server = Process::spawn(command.current_dir(directory.path()));
    let http = ready(client, "/health");
    assert_healthy(&server, "raft.(*node).run", || drop(http.get("/v2/keys/?quorum=true").text()));
}
