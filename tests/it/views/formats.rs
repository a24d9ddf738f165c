//! What holds for every format, and the SVG and Perfetto formats themselves.

use super::{contention, frame, read_time, written, xpath};
use crate::support::browser::{Browser, key};
use crate::support::cgroup::Cgroup;
use crate::support::folded::Folded;
use crate::support::offcpud::{offcpud, record};
use crate::support::peers::{Perf, fetched, pprof, pprof_total};
use crate::support::process::{stdout_of, wrapped};
use crate::support::workload::{Measured, Workload};
use crate::support::{assert_within, scratch};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

const READ_TRACE: &str = "
import sys
from google.protobuf.json_format import MessageToJson
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(open(sys.argv[1], 'rb').read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, 'it has fields that the schema lacks'
print(MessageToJson(trace))";

/// The verdict of running time, as the page has it.
const RUNNING: u8 = 3;

/// A slice or an instant of a Perfetto trace.
struct Slice {
    track: String,
    start: u64,
    end: u64,
    event: Value,
}

impl Slice {
    fn is(&self, category: &str) -> bool {
        self.event["categories"][0] == category
    }

    fn length(&self) -> Duration {
        Duration::from_nanos(self.end - self.start)
    }
}

/// Reads a trace by Perfetto's published schema, and pairs events in time order as Perfetto does.
fn slices(file: &Path) -> Vec<Slice> {
    let mut python = Command::new("python3");
    python.args(["-c", READ_TRACE]).arg(file).env("PYTHONPATH", fetched(&["perfetto"]));
    let trace: Value = serde_json::from_str(&stdout_of(&mut python)).unwrap();
    let mut packets = trace["packet"].as_array().unwrap().clone();
    let time = |packet: &Value| packet["timestamp"].as_str().map_or(0, |it| it.parse().unwrap());
    packets.sort_by_key(time);
    let (mut names, mut open, mut slices) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for packet in packets {
        let (track, event) = (&packet["trackDescriptor"], &packet["trackEvent"]);
        let name = track["name"].as_str().or(track["thread"]["threadName"].as_str());
        names.extend(name.map(|name| (track["uuid"].to_string(), name.to_owned())));
        let Some(kind) = event["type"].as_str() else { continue };
        let (uuid, now) = (event["trackUuid"].to_string(), time(&packet));
        let slice =
            Slice { track: names[&uuid].clone(), start: now, end: now, event: event.clone() };
        let stack: &mut Vec<Slice> = open.entry(uuid).or_default();
        match kind {
            "TYPE_SLICE_BEGIN" => stack.push(slice),
            "TYPE_SLICE_END" => slices.push(Slice { end: now, ..stack.pop().unwrap() }),
            _ => slices.push(slice),
        }
    }
    assert!(open.values().all(Vec::is_empty), "a slice never ends");
    slices
}

#[test]
fn totals_agree_across_every_format_filtered_or_not() {
    let recording = contention(10, 30);
    let locked = ["--comm", "waiter", "--reason", "lock"];
    for filter in [&[][..], &locked, &["--wall"], &["--on-cpu"]] {
        let report = |format| recording.report(&[&["--format", format], filter].concat());
        let file = |name| written(&recording, name, filter);
        let total = recording.tally(filter).0;
        assert!(total > Duration::from_micros(if filter == ["--on-cpu"] { 100 } else { 100_000 }));

        let page = report("html");
        let data = page.split("application/json\">").nth(1).unwrap().split("</script>").next();
        let data: Value = serde_json::from_str(data.unwrap()).unwrap();
        let threads = data["threads"].as_array().unwrap().iter();
        let entries = threads.flat_map(|thread| thread["entries"].as_array().unwrap());
        // The page holds every kind of time, whichever it shows at first.
        let is_shown = |entry: &&Value| match filter {
            ["--wall"] => true,
            _ => (entry[0][3] == RUNNING) == (filter == ["--on-cpu"]),
        };
        let in_page = entries.filter(is_shown).map(|entry| entry[0][0].as_u64().unwrap()).sum();
        let tooltip = xpath(&file("a.svg"), &format!("{}/*[1]", frame("all")));
        let sums = slices(&file("a.pftrace"));
        let top = pprof(&["-top", "-nodefraction=0", file("a.pprof").to_str().unwrap()]);
        for (format, time) in [
            ("folded", Folded::parse(&report("folded")).total()),
            ("html", Duration::from_nanos(in_page)),
            ("svg", read_time(tooltip.lines().nth(1).unwrap())),
            ("perfetto", sums.iter().filter(|it| it.is("sum")).map(Slice::length).sum()),
            ("pprof", pprof_total(&top)),
            ("perf", Perf::Old.total(&file("a.data"))),
        ] {
            assert!(time.abs_diff(total).as_nanos() <= 1000, "{format}: {time:?}, not {total:?}");
        }
        assert_within(
            0.5,
            read_time(
                report("text")
                    .lines()
                    .find(|it| {
                        [" off-CPU: ", " in all: ", " on a CPU"]
                            .iter()
                            .any(|words| it.contains(words))
                    })
                    .unwrap(),
            ),
            total,
            "text",
        );
    }
}

#[test]
fn a_key_heads_the_stacks_in_every_format() {
    let recording = contention(10, 30);
    let file = |name| written(&recording, name, &["--by", "waker", "--idle"]);
    let rows = recording.json(&["--by", "waker"]);
    let row = rows["rows"].as_array().unwrap().iter().find(|row| row["key"] == "timer").unwrap();
    let timer = Duration::from_secs_f64(row["seconds"].as_f64().unwrap());
    let sums = slices(&file("a.pftrace"));
    let sums = sums.iter().filter(|it| it.is("sum") && it.event["name"] == "timer");
    let top =
        pprof(&["-top", "-nodefraction=0", "-focus=^timer$", file("a.pb.gz").to_str().unwrap()]);
    assert_within(0.01, sums.map(Slice::length).sum(), timer, "perfetto");
    assert_within(0.01, pprof_total(&top), timer, "pprof");
    let browser = Browser::on(&file("a.html"));
    assert_eq!(browser.eval("$('#group').selectedOptions[0].text"), "By waker");
    browser.assert_no_errors();
}

#[test]
fn the_timeline_has_each_wait_and_an_arrow_from_its_waker() {
    let recording = contention(10, 50);
    let slices = slices(&written(&recording, "a.pftrace", &["--grep", "take_lock|hold_lock"]));
    let for_the_lock = |it: &&Slice| it.track == "waiter" && it.event["name"] == "lock";
    let waits: Vec<_> = slices.iter().filter(for_the_lock).collect();
    let measured = Measured::labelled(&recording.stdout, "waiter").waited;
    assert_within(10.0, waits.iter().map(|wait| wait.length()).sum(), measured, "lock waits");

    let tail = |wait: &Slice| {
        let ends_it = |it: &&Slice| it.is("ready") && it.track == wait.track && it.end == wait.end;
        let head = slices.iter().find(ends_it).unwrap();
        let id = head.event["terminatingFlowIds"][0].as_str()?;
        let tail = slices.iter().find(|it| it.event["flowIds"][0] == id).unwrap();
        assert_eq!(tail.start, head.start);
        Some(tail.track.as_str())
    };
    let from_holder = waits.iter().filter(|wait| tail(wait) == Some("holder")).count();
    assert!(from_holder > waits.len() / 2, "{from_holder} of {}", waits.len());
    let mut sleeps = slices.iter().filter(|it| it.is("wait") && it.event["name"] == "sleep");
    assert!(sleeps.any(|sleep| tail(sleep) == Some("timer")));
}

#[test]
fn the_svg_has_widths_by_time_and_colours_by_reason_and_zooms() {
    let recording = contention(10, 30);
    let (file, folded) = (written(&recording, "a.svg", &[]), recording.folded());
    let rectangle = |name, attribute| xpath(&file, &format!("{}/*[2]/@{attribute}", frame(name)));
    let width = |name| rectangle(name, "width").trim().parse::<f64>().unwrap();
    let share = folded.under("hold_lock").total().div_duration_f64(folded.total());
    assert!((width("hold_lock") / width("all") - share).abs() < 0.001);
    assert_ne!(rectangle("hold_lock", "fill"), rectangle("park", "fill"));

    let browser = Browser::on(&file);
    let drawn =
        || browser.eval("$('[data-name=hold_lock] rect').getBBox().width").as_f64().unwrap();
    browser.click("[data-name=hold_lock] rect");
    assert!((drawn() - width("all")).abs() < 0.1);
    browser.press(key::ESCAPE);
    assert!((drawn() - width("hold_lock")).abs() < 0.1);
    browser.assert_no_errors();
}

#[test]
fn hostile_names_stay_text_in_every_format() {
    const SYMBOL: &[u8] = b"a;b \"c\" 'd'\n</script><img src=x>]]>&\x1b[2J\xef\xbf\xbf";
    const SHOWN: &str = r#"b "c" 'd'\x0a</script><img src=x>]]>&\x1b[2J"#;
    const THREADS: [(&[u8], &str); 4] = [
        (b"</script><b>", "</script><b>"),
        (b"<!--<script>", "<!--<script>"),
        (b"x;y \"z\" 1\n#", r#"y "z" 1\x0a#"#),
        (b"\x1b[31m\xff\xc3", r"\x1b[31m\xff\xc3"),
    ];
    const CGROUP: &str = r#"g "h"</script><i>\x1b[2J\xfe"#;
    let (directory, root) = (scratch(), Cgroup::v2());
    let (binary, parent) = (directory.path().join("holder"), root.child("f;g \"h\"<"));
    let renamed = [b"--redefine-sym=take_lock=", SYMBOL].concat();
    let mut objcopy = Command::new("objcopy");
    objcopy.arg(OsStr::from_bytes(&renamed)).arg(Workload::new("holder.c").build()).arg(&binary);
    // The symbol reader may drop a name that is not UTF-8, but it must pass on none of its bytes.
    stdout_of(objcopy.arg(OsStr::from_bytes(b"--redefine-sym=hold_lock=bad\xff\x1b[2J")));
    let cgroup = Path::new(parent.argument()).join(OsStr::from_bytes(b"script><i>\x1b[2J\xfe"));
    std::fs::create_dir(&cgroup).unwrap();
    let mut holder = Command::new(&binary);
    holder.args(["5", "50"]).args(THREADS.map(|(name, _)| OsStr::from_bytes(name)));
    let enter = ["sh", "-c", r#"echo $$ > "$0/cgroup.procs" && exec "$@""#].map(OsStr::new);
    let recording = record(&[], &wrapped(&[&enter[..], &[cgroup.as_os_str()]].concat(), &holder));
    std::fs::remove_dir(&cgroup).unwrap();

    let names = [&THREADS.map(|(_, shown)| shown)[..], &[SHOWN, CGROUP]].concat();
    let check = |format: &str, text: &str, expected: &[&str]| {
        let is_inert = |c: char| !c.is_control() || c == '\n' || c == '\t';
        assert!(text.chars().all(is_inert), "{format}: {text:?}");
        expected
            .iter()
            .for_each(|name| assert!(text.contains(name), "{format} lacks {name}: {text}"));
    };
    let by_each = |flags: &[&str]| {
        ["thread", "stack", "cgroup"].map(|by| recording.report(&[&["--by", by], flags].concat()))
    };
    check("text", &by_each(&["--top", "0"]).concat(), &names);
    let json =
        by_each(&["--format", "json"]).map(|it| strings(&serde_json::from_str(&it).unwrap()));
    check("json", &json.concat(), &names);
    let folded = recording.report(&["--format", "folded", "--by", "cgroup", "--wakers"]);
    check("folded", &folded, &names);
    let lines = Folded::parse(&folded).lines;
    assert!(
        lines.iter().any(|line| line.comm.contains("f:g") && line.frames[0].starts_with("x:y"))
    );
    check("svg", &xpath(&written(&recording, "a.svg", &["--by", "cgroup"]), "/"), &names);
    let profile = written(&recording, "a.pprof", &[]);
    check("pprof", &pprof(&["-raw", profile.to_str().unwrap()]), &names);
    let (export, fields) = (written(&recording, "a.data", &[]), ["-F", "comm,period"]);
    check("perf", &Perf::Old.read("script", &export, &fields), &[THREADS[0].1, r"\x1b[31m"]);
    let trace = written(&recording, "a.pftrace", &[]);
    assert!(slices(&trace).iter().any(|slice| slice.track == THREADS[3].1));
    let trace = String::from_utf8_lossy(&std::fs::read(trace).unwrap()).into_owned();
    assert!(names.iter().all(|name| trace.contains(name)) && !trace.contains("\x1b[2J"));

    let other = contention(2, 20);
    let diff = |flags: &[&str]| {
        stdout_of(offcpud(&["diff"]).args([&other.path, &recording.path]).args(flags))
    };
    check("diff", &diff(&["--stacks", "--top", "0"]), &names[..5]);
    check(
        "diff json",
        &strings(&serde_json::from_str(&diff(&["-f", "json"])).unwrap()),
        &names[..5],
    );
    let picture = directory.path().join("diff.svg");
    diff(&["-o", picture.to_str().unwrap()]);
    check("diff svg", &xpath(&picture, "/"), &names[..5]);

    let browser = Browser::on(&written(&recording, "a.html", &[]));
    browser.press(&["t", key::RIGHT, "f", key::DOWN].concat());
    let suggested = "[...$('#thread-names').options].map((it) => it.value)";
    check("html", &(browser.text("main") + &strings(&browser.eval(suggested))), &names);
    let foreign = "document.querySelectorAll('img, i, main script, #findings b').length";
    assert_eq!(
        (browser.eval(foreign), browser.eval("document.scripts.length")),
        (0.into(), 2.into())
    );
    browser.assert_no_errors();
}

/// Every string in a JSON value, a line each.
fn strings(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{text}\n"),
        Value::Array(items) => items.iter().map(strings).collect(),
        Value::Object(fields) => fields.values().map(strings).collect(),
        _ => String::new(),
    }
}
