//! An incident from its opening to its page, and who may see what of it.

use super::QUICK;
use crate::support::daemon::{Home, Port};
use crate::support::offcpud::offcpud;
use crate::support::process::{Process, run, stdout_of};
use crate::support::{repository, wait_until};
use rustix::process::Signal;
use serde_json::Value;
use std::fs;
use std::io::{Read, Write};
use std::process::Command;

const TOKEN: &[&str] = &["Authorization: Bearer open-sesame"];
const TITLE: &str = "shop: alice secret";

fn scene(arguments: &[&str]) -> (Process, String) {
    let mut python = Command::new("/usr/bin/python3");
    let process =
        Process::spawn(python.arg(repository("tests/workloads/clients.py")).args(arguments));
    let port = process.await_stdout("ready")["ready".len()..].trim().to_owned();
    (process, port)
}

fn newest(http: Port, headers: &[&str]) -> Value {
    let listed = serde_json::from_slice::<Value>(&http.get_with("/incidents", headers).bytes());
    listed.unwrap()["incidents"][0].clone()
}

fn location(http: Port, target: &str) -> String {
    let mut answer = String::new();
    http.send(target, &[]).read_to_string(&mut answer).unwrap();
    answer.lines().find_map(|line| line.strip_prefix("location: ")).expect(&answer).to_owned()
}

#[test]
fn an_overload_opens_an_incident_that_every_output_tells_and_none_with_titles_but_for_the_token() {
    // A threshold needs no warm-up.
    let config = format!("token_file = \"token\"\nincidents.client_wait = \"200ms\"\n{QUICK}");
    let (home, (server, port)) = (Home::new(&config), scene(&["titled_server", TITLE]));
    fs::write(home.path("token"), "open-sesame").unwrap();
    let daemon = home.watch(&server);
    let http = daemon.http;
    assert_eq!(
        http.get("/incidents").text(),
        "{\"detecting\":true,\"incidents\":[],\"version\":1}\n"
    );
    let _clients = scene(&["client", &port]);

    let line = daemon.process.await_stderr("state=open");
    let incident = newest(http, &[]);
    let text = |key: &str| incident[key].as_str().unwrap();
    assert!(
        text("symptom").starts_with(&format!("Clients of :{port} were kept waiting")),
        "{line}"
    );
    assert!(text("cause").contains("`slow_query") && incident["end"].is_null(), "{incident}");
    assert!(line.contains(&format!("cause=\"{}\" page=\"{}\"", text("cause"), text("page"))));
    let label = format!("incident=\"{}\"", text("id"));
    assert_eq!(
        http.metric("offcpud_incident_start_timestamp_seconds", &[&label]),
        incident["start"]
    );
    assert_eq!(http.metric("offcpud_open_incidents", &[]), 1.0);
    wait_until("the pool is full", || http.metric("offcpud_saturated_workers", &[]) == 2.0);
    wait_until("some are unanswered", || http.metric("offcpud_unanswered_clients", &[]) >= 1.0);

    let window = location(http, text("page"));
    assert!(window.starts_with(&format!("?incident={}&since=", text("id"))), "{window}");
    http.get("/?incident=none").refused(404, "/incidents");
    let with_titles = ["/incidents?", "/?", "/profile?", "/profile?format=json&"];
    let formats = ["folded", "svg", "perfetto"].map(|format| format!("/profile?format={format}&"));
    for route in with_titles
        .into_iter()
        .chain(formats.iter().map(|it| &**it))
        .chain(["/stalls?", "/metrics?"])
    {
        let shows_it = |headers| {
            let body = http.get_with(&format!("{route}{}", &window[1..]), headers).bytes();
            String::from_utf8_lossy(&body).contains("alice")
        };
        assert!(!shows_it(&[]) && (!with_titles.contains(&route) || shows_it(TOKEN)), "{route}");
    }
    assert!(!daemon.process.stderr().contains("alice"));

    let listed = |flags: &[&str]| {
        stdout_of(offcpud(&["incidents", "--state-dir"]).arg(home.path("state")).args(flags))
    };
    wait_until("it is saved", || listed(&[]).contains(TITLE));
    let trusted = newest(http, TOKEN);
    assert_eq!(
        serde_json::from_str::<Value>(&listed(&["-f", "json"])).unwrap()["incidents"][0],
        trusted
    );
    daemon.process.signal(Signal::TERM);
    assert!(daemon.process.finish().succeeded().stderr.contains("state=unknown"));

    let text = listed(&["--since", "1h"]);
    assert!(text.contains("end unknown"), "{text}");
    let command = text.lines().last().unwrap().split_whitespace().skip(1);
    assert!(stdout_of(&mut offcpud(&command.collect::<Vec<_>>())).contains("slow_query"), "{text}");
    fs::write(home.path("state/incidents/torn.json"), "{").unwrap();
    let damaged = run(offcpud(&["incidents", "--state-dir"]).arg(home.path("state"))).succeeded();
    assert!(damaged.stdout == text && damaged.stderr.contains("torn.json"));
    run(offcpud(&["incidents", "--state-dir"]).arg(home.path("none")))
        .failed_saying(&["--state-dir"]);
}

#[test]
fn metrics_and_health_answer_among_slow_clients_and_with_all_else_behind_the_token() {
    let (home, (server, _)) = (Home::new("token_on_loopback = true"), scene(&["server"]));
    run(&mut home.command(&["--check-config"])).failed_saying(&["token_file"]);
    home.configure(&format!("token_on_loopback = true\ntoken_file = \"token\"\n{QUICK}"));
    fs::write(home.path("token"), "open-sesame").unwrap();
    let daemon = home.watch(&server);
    let http = daemon.http;
    let half_a_request = |_| {
        let mut stream = http.connect().unwrap();
        stream.write_all(b"GET /metrics HT").unwrap();
        stream
    };
    let _slow: Vec<_> = (0..400).map(half_a_request).collect();
    for route in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(http.get(route).status, 200, "{route}");
    }
    let routes = ["/", "/?incident=1", "/incidents", "/profile", "/stalls"];
    for route in routes.into_iter().chain(["/debug/pprof/offcpu", "/debug/pprof/store"]) {
        http.get(route).refused(401, "needs the token");
    }
    assert_eq!(http.get_with("/incidents", TOKEN).status, 200);
}
