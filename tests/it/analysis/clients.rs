//! The evidence beside the waits: sockets' turns, waiting clients, and the holders of file locks.

use super::{assert_first_finding, rows};
use crate::support::daemon::Home;
use crate::support::offcpud::Recorder;
use crate::support::process::{Process, run, wrapped};
use crate::support::{repository, scratch, wait_until};
use std::process::Command;

fn scene(arguments: &[&str]) -> Command {
    let mut python = Command::new("/usr/bin/python3");
    python.arg(repository("tests/workloads/clients.py")).args(arguments);
    python
}

/// The process, and the port that it has named.
fn start(mut command: Command) -> (Process, String) {
    let process = Process::spawn(&mut command);
    let port = process.await_stdout("ready")["ready".len()..].trim().to_owned();
    (process, port)
}

#[test]
fn a_sockets_end_and_turn_are_known_under_every_call_in_waits_that_end_or_not() {
    let (process, port) = start(scene(&["turns"]));
    let recording = Recorder::attach(&process, &["-d", "1s"]).finish();
    let turns =
        [("cs", "reply"), ("cr", "stream"), ("as", "next_request"), ("ar", "rest_of_request")];
    let threads = recording.json(&["--by", "thread"]);
    let objects = recording.json(&["--by", "object"]);
    // All connections to the listener are one object.
    let to_server = format!("socket to 127.0.0.1:{port}");
    assert_eq!(rows(&objects).iter().filter(|row| row["key"] == *to_server).count(), 1);
    let mut seen = 0;
    for comm in rows(&threads).iter().map(|row| row["comm"].as_str().unwrap()) {
        let Some((_, turn)) = turns.iter().find(|(name, _)| comm.starts_with(name)) else {
            continue;
        };
        let largest = recording.json(&["--comm", comm, "--by", "object"])["rows"][0].take();
        assert_eq!(largest["turn"], *turn, "{comm}: {largest}");
        assert_eq!(largest["key"] == *to_server, comm.starts_with('c'), "{comm}: {largest}");
        seen += 1;
    }
    assert_eq!(seen, 32);
}

/// Two workers and six clients, in a network namespace of their own.
fn overloaded_server() -> (Process, Process, String) {
    let with_loopback = ["unshare", "--net", "sh", "-c", "ip link set lo up && exec \"$@\"", "sh"];
    let (server, port) = start(wrapped(&with_loopback, &scene(&["server"])));
    let beside = ["nsenter", "--net", "--target", &server.pid().to_string()];
    let (clients, _) = start(wrapped(&beside, &scene(&["client", &port])));
    (server, clients, port)
}

#[test]
fn a_full_pool_in_another_network_namespace_leads_the_report_with_its_cause() {
    let (server, _clients, port) = overloaded_server();
    let recording = Recorder::attach(&server, &["-d", "2s"]).finish();
    let (report, text) = (recording.json(&[]), recording.report(&[]));
    let figure = |name: &str| report["clients"][0][name].as_f64().unwrap();
    // Each of the six waits for 0.9 s, of which 0.6 s in the queue and 20 ms too young to count.
    assert!((5.0..=6.01).contains(&figure("waiting")), "{text}");
    assert!((3.0..=4.01).contains(&figure("queued")), "{text}");
    assert!((0.7..2.0).contains(&figure("longest_seconds")), "{text}");

    let sentences = report["verdict"]["sentences"].as_array().unwrap();
    let [symptom, cause] = [0, 1].map(|at| sentences[at].as_str().unwrap());
    assert!(symptom.starts_with(&format!("Clients of :{port} were kept waiting")), "{text}");
    assert!(
        symptom.ends_with("all 2 workers were busy.") && cause.contains("`slow_query"),
        "{text}"
    );
    assert!(text.replace('\n', " ").starts_with(&format!("{symptom} {cause}")), "{text}");
    assert!(recording.report(&["-f", "html"]).contains(cause));
}

#[test]
fn the_daemon_counts_the_same_clients_for_the_same_cause_until_they_are_gone() {
    let (server, clients, port) = overloaded_server();
    let daemon = Home::new("[capture]\ninterval = \"2s\"").watch(&server);
    let labels = [&format!("service=\":{port}\""), "cause=\"sleep\""];
    let metric = |name| daemon.http.metric(name, &labels);
    wait_until("clients are counted", || metric("offcpud_waiting_clients") > 4.0);
    assert!(
        metric("offcpud_waiting_clients") <= 6.01 && metric("offcpud_unaccepted_clients") > 2.0
    );
    let page = scratch().path().with_extension("prom");
    std::fs::write(&page, daemon.http.get("/metrics").text()).unwrap();
    run(Command::new("sh").args(["-c", "promtool check metrics < \"$0\" && rm \"$0\""]).arg(page))
        .succeeded();
    drop(clients);
    wait_until("they are gone", || daemon.http.metric("offcpud_waiting_clients", &[]) == 0.0);
}

#[test]
fn the_holder_of_a_file_lock_is_found_though_it_never_lets_go() {
    let directory = scratch();
    let path = directory.path().join("ledger.db");
    let path = path.to_str().unwrap();
    let (holder, _) = start(scene(&["hold", path]));
    let held = format!("by python3/{}", holder.pid());
    for (way, wait) in [("retry", "slept"), ("block", "a file lock")] {
        let (waiter, _) = start(scene(&[way, path]));
        let both = format!("{},{}", waiter.pid(), holder.pid());
        let recording = Recorder::start(&["-p", &both, "-d", "1s"]).finish();
        assert_first_finding(&recording, &[wait, "ledger.db", &held, "because", "copy_ledger"]);
        let alone = Recorder::attach(&waiter, &["-d", "1s"]).finish();
        assert_first_finding(&alone, &[wait, "ledger.db", &held]);
    }
}

#[test]
fn a_service_with_answered_connections_gets_an_all_clear() {
    let (server, _) = start(scene(&["crowd", "400"]));
    let report = Recorder::attach(&server, &["-d", "500ms"]).finish().json(&[]);
    assert_eq!(report["verdict"]["status"], "clear", "{report:#}");
    assert_eq!(report["clients"], serde_json::json!([]));
}
