//! A filter that leaves nothing is named, whatever is being written.

use crate::record::ready;
use crate::support::daemon::Home;
use crate::support::offcpud::{offcpud, record};
use crate::support::peers::pprof;
use crate::support::process::{run, stdout_of};
use crate::support::workload::workload;
use crate::support::{repository, scratch};
use std::io::Read;

const FORMATS: [&str; 8] = ["text", "folded", "json", "html", "svg", "perfetto", "pprof", "perf"];
const BLAME: &str = "none matches --comm nobody";

#[test]
fn a_report_names_the_filter_in_every_format() {
    let (recording, directory) = (repository("tests/data/recording-1.data"), scratch());
    for format in FORMATS {
        let file = directory.path().join(format);
        let report = |filters: &[&str]| {
            let mut report = offcpud(&["report", "--format", format]);
            run(report.arg(&recording).args(filters).arg("-o").arg(&file)).succeeded().stderr
        };
        assert!(!report(&["--grep", "."]).contains("filters"), "{format}");
        let stderr = report(&["--grep", ".", "--comm", "nobody"]);
        assert!(stderr.contains(BLAME) && !stderr.contains("--grep"), "{format}: {stderr}");
        let written = match format {
            "text" | "json" | "html" | "svg" => std::fs::read_to_string(&file).unwrap(),
            "pprof" => pprof(&["-comments", file.to_str().unwrap()]),
            _ => continue,
        };
        assert!(written.contains(BLAME), "{format}: {written}");
    }
    assert!(stdout_of(offcpud(&["report", "--comm", "nobody"]).arg(&recording)).contains(BLAME));
    let diff = run(offcpud(&["diff", "--comm", "nobody"]).args([&recording; 2])).succeeded();
    assert!(diff.stderr.contains(BLAME), "{diff:?}");
}

#[test]
fn record_and_trace_name_the_filter() {
    let mut sleeper = workload("sleeper");
    sleeper.args(["3", "5"]);
    let stderr = |flags| record(flags, &sleeper).stderr.clone();
    let none = stderr(&["--state", "T", "--min-block-time", "1ms"]);
    assert!(none.contains("--min-block-time 1.00 ms and --state stopped"), "{none}");
    assert!(!stderr(&["--state", "S"]).contains("filters"));

    let trace = |flags: &[&str]| {
        let mut trace = offcpud(&["trace"]);
        trace.args(flags).arg("--").arg(sleeper.get_program()).args(sleeper.get_args());
        run(&mut trace).succeeded().stderr
    };
    assert!(trace(&["--reason", "gil"]).contains("none matches --reason gil"));
    assert!(trace(&["--min-block-time", "900s"]).contains("--min-block-time 900 s"));
    assert!(!trace(&[]).contains("no wait"));
}

#[test]
fn every_route_names_the_filter_in_a_header() {
    let home = Home::new("capture.interval = \"1s\"\ntoken_file = \"token\"");
    let mut token = std::process::Command::new("sh");
    stdout_of(token.args(["-c", "umask 077; echo sesame > \"$0\""]).arg(home.path("token")));
    let target = ready("record/crowd", &["0"]);
    let daemon = home.watch(&target);
    let warning = |route: &str| {
        let mut answer = Vec::new();
        daemon
            .http
            .send(route, &["Authorization: Bearer sesame"])
            .read_to_end(&mut answer)
            .unwrap();
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.starts_with("HTTP/1.0 200"), "{route}: {answer}");
        let mut head = answer.lines().take_while(|line| !line.is_empty());
        head.find_map(|line| line.strip_prefix("offcpud-warning: ")).map(str::to_owned)
    };
    let others = [
        "/?since=1h",
        "/stalls?since=1h",
        "/debug/pprof/offcpu?seconds=1",
        "/debug/pprof/store?seconds=1",
    ];
    let profiles = FORMATS.map(|format| format!("/profile?format={format}"));
    for route in profiles.iter().map(String::as_str).chain(others) {
        let said = warning(&format!("{route}&comm=nobody"));
        assert!(said.as_ref().is_some_and(|said| said.ends_with(BLAME)), "{route}: {said:?}");
    }
    assert!(warning("/profile?comm=crowd").is_none_or(|said| !said.contains("filters")));
}
