//! What each version of Go says of its own goroutines is what is read from outside.

use super::{folded, watch};
use crate::support::folded::{Folded, Line};
use crate::support::go::{Build, Go, start};
use crate::support::offcpud::record;
use crate::support::{scratch, wait_until};
use rustix::process::Signal;
use std::collections::BTreeMap;
use std::process::Command;

const PLAIN: Build = Build { cgo: false, pie: false };
const CGO_AND_PIE: Build = Build { cgo: true, pie: true };
const ALL: [Build; 4] =
    [PLAIN, Build { cgo: true, pie: false }, Build { cgo: false, pie: true }, CGO_AND_PIE];

/// How many goroutines have each creator, stack and reason.
type Population = BTreeMap<String, u32>;

/// The program's own goroutines in the runtime's dump.
fn dumped(dump: &str) -> Population {
    let mut population = Population::new();
    for goroutine in dump.split("\n\n").filter_map(|it| it.trim().strip_prefix("goroutine ")) {
        let lines: Vec<_> = goroutine.lines().collect();
        let reason = lines[0].split_once('[').unwrap().1.split([',', ']']).next().unwrap();
        let (mut frames, mut creator) = (vec![format!("[{reason}]")], "");
        for pair in lines[1..].chunks_exact(2) {
            if let Some(rest) = pair[0].strip_prefix("created by ") {
                creator = rest.split(' ').next().unwrap();
            } else if let Some((function, _)) =
                pair[0].rsplit_once('(').filter(|it| it.0 != "runtime.goexit")
            {
                let place = pair[1].trim().split(' ').next().unwrap().rsplit('/').next().unwrap();
                frames.push(format!("{function} ({place})"));
            }
        }
        if creator == "main.main" || lines[0].starts_with("1 ") {
            frames.reverse();
            *population.entry(format!("{creator}: {}", frames.join(";"))).or_default() += 1;
        }
    }
    population
}

fn sampled(folded: &Folded) -> Population {
    let one = folded.thread("main.main").total();
    let own =
        folded.filter(|line| line.comm == "main.main" || line.comm.ends_with(" from main.main"));
    let crowd = |line: &Line| {
        let creator = line.comm.split_once(" from ").unwrap_or_default().1;
        // The dump leaves out the shape of a generic function.
        (
            format!("{creator}: {}", line.frames.join(";").replace("[go.shape.int]", "[...]")),
            line.time.div_duration_f64(one).round() as u32,
        )
    };
    own.lines.iter().map(crowd).collect()
}

fn agrees_with_the_runtime(go: &Go, build: Build) {
    let mut command = Command::new(go.build("parked", Some(build)));
    let (target, words) = start(command.env("GOTRACEBACK", "system"));
    let recording = watch(&target, "1s");
    target.signal(Signal::QUIT);
    wait_until("it has dumped its goroutines", || target.has_exited());
    let expected = dumped(&target.finish().stderr);
    assert_eq!(expected.values().sum::<u32>(), if build.cgo { 21 } else { 19 }, "{expected:#?}");
    assert_eq!(sampled(&folded(&recording, &["--lines"])), expected, "{build:?}");

    let by_object = folded(&recording, &["--by", "object"]);
    let objects =
        |frame: &str| Vec::from_iter(by_object.under(frame).lines.into_iter().map(|it| it.comm));
    let [address, full, empty, mutex] = &words[..] else { panic!("{words:?}") };
    let semaphore = u64::from_str_radix(&mutex[2..], 16).unwrap() + 4;
    assert_eq!(objects("main.inlined"), vec![format!("mutex {semaphore:#x}"); 3]);
    assert_eq!(objects("[chan send]"), [format!("channel {full}")]);
    assert_eq!(objects("main.offer"), [format!("channel {full}")]);
    assert_eq!(objects("main.either"), ["[none]"]);
    assert!(objects("[chan receive]").contains(&format!("channel {empty}")));
    assert_eq!(objects("main.read"), ["at", "to"].map(|way| format!("socket {way} {address}")));

    let by_reason = folded(&recording, &["--by", "reason"]);
    for (frame, reason) in [
        ("main.inlined", "lock"),
        ("sync.(*WaitGroup).Wait", "condvar"),
        ("main.read", "network"),
        ("time.Sleep", "sleep"),
    ] {
        assert_eq!(by_reason.under(frame).heaviest().comm, reason, "{frame}");
    }
    assert!(by_object.under("main.inlined").heaviest().has("main.recurse from main.main"));
}

#[test]
fn debians_go_agrees() {
    [PLAIN, CGO_AND_PIE]
        .into_iter()
        .for_each(|build| agrees_with_the_runtime(&Go::debian(), build));
}

#[test]
fn conda_newest_go_agrees() {
    agrees_with_the_runtime(&Go::conda("1.26"), CGO_AND_PIE);
}

#[test]
fn matrix_every_version_agrees_however_it_is_linked() {
    let others = (20..=26).map(|minor| Go::conda(&format!("1.{minor}")));
    for go in std::iter::once(Go::debian()).chain(others) {
        ALL.into_iter().for_each(|build| agrees_with_the_runtime(&go, build));
    }
}

#[test]
fn an_unknown_version_gets_one_note_and_no_all_clear() {
    let (directory, original) = (scratch(), Go::debian().build("parked", None));
    let mut bytes = std::fs::read(&original).unwrap();
    let info = bytes.windows(14).position(|it| it == b"\xff Go buildinf:").unwrap();
    assert_eq!(&bytes[info + 33..][..4], b"go1.");
    bytes[info + 37..][..2].copy_from_slice(b"99");
    // A file that this process had open for writing could be busy in one of its forks.
    std::fs::write(directory.path().join("bytes"), bytes).unwrap();
    let script = "install bytes future; for i in 1 2; do (sleep 1; echo) | ./future; done";
    let recording =
        record(&[], Command::new("sh").args(["-c", script]).current_dir(directory.path()));
    assert_eq!(recording.stderr.matches("not sampled: it was built with Go 1.99").count(), 1);
    let verdict = recording.json(&[])["verdict"].to_string();
    assert!(verdict.contains("goroutines in future are not seen"), "{verdict}");
    assert!(recording.report(&["--goroutines"]).contains("holds no goroutines"));
}
