//! Incidents and healthy services in real programs, as `tests/incidents` stages them.
//!
//! Each recording has the right answer beside it. `tests/corpus` keeps one of every scene, and
//! `make test-incidents` has these tests judge fresh ones.

use crate::support::offcpud::{binary, offcpud};
use crate::support::process::{run, stdout_of};
use crate::support::{repository, scratch};
use serde_json::Value;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// What is wrong with the report of a recording, if anything.
fn fault(recording: &Path, expected: &Value, flags: &[&str]) -> Option<String> {
    let report =
        |more: &[&str]| stdout_of(offcpud(&["report"]).arg(recording).args(flags).args(more));
    let (text, json) =
        (report(&[]), serde_json::from_str::<Value>(&report(&["-f", "json"])).unwrap());
    let seconds = |name: &str| json["totals"][name].as_f64().unwrap();
    let is_right = if expected["healthy"] == true {
        json["verdict"]["status"] == "clear"
            && seconds("unclear_seconds") <= seconds("seconds") / 10.0
    } else {
        // The two sentences alone must lead there.
        let sentences = json["verdict"]["sentences"].to_string();
        let is_said = |any: &Value| {
            any.as_array().unwrap().iter().any(|words| sentences.contains(words.as_str().unwrap()))
        };
        let finding = &json["findings"][0];
        let roots = finding["roots"].as_array().into_iter().flatten();
        let shares = roots.filter(|root| root["dead_end"] == false).map(|root| &root["share"]);
        let whole: f64 = shares.chain([&finding["unexplained"]]).filter_map(Value::as_f64).sum();
        expected["mentions"].as_array().unwrap().iter().all(is_said)
            && (finding["kind"] == "deadlock" || (whole - 1.0).abs() < 0.01)
    };
    (!is_right).then(|| format!("{recording:?} with {flags:?}\n{expected:#}\n{text}"))
}

/// Judges the recordings in a directory, and returns their number.
fn judge(directory: &Path) -> usize {
    let (unpacked, mut faults, mut count) = (scratch(), Vec::new(), 0);
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let Some(scene) = path.to_str().unwrap().strip_suffix(".expect.json") else { continue };
        let mut recording = PathBuf::from(format!("{scene}.data"));
        if !recording.exists() {
            let packed = format!("{scene}.data.xz");
            recording = unpacked.path().join(recording.file_name().unwrap());
            let unpack = ["-c", "xz --decompress < \"$0\" > \"$1\"", &packed];
            run(Command::new("sh").args(unpack).arg(&recording)).succeeded();
        }
        let expected = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        for flags in [&[][..], &["--no-program-rules"]] {
            faults.extend(fault(&recording, &expected, flags));
        }
        count += 1;
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    count
}

#[test]
fn the_corpus_gets_the_right_answers_with_and_without_program_rules() {
    let directory = std::env::var_os("OFFCPUD_CORPUS").map(PathBuf::from);
    let scenes = stdout_of(Command::new(repository("tests/incidents/stage")).arg("--list"));
    assert_eq!(judge(&directory.unwrap_or(repository("tests/corpus"))), scenes.lines().count());
}

/// A thrashing database with a fast disk, a proxy whose waits are mostly ended by new clients, and a
/// healthy event loop that has one client for an instant and otherwise none.
#[test]
fn rare_turns_of_the_corpus_scenes_get_the_right_answers_too() {
    assert_eq!(judge(&repository("tests/rare")), 3);
}

fn stage(scene: &str) {
    let (directory, mut stage) = (scratch(), Command::new(repository("tests/incidents/stage")));
    stage.args([scene, "--seconds", "2", "--offcpud"]).arg(binary());
    run(stage.arg("--out").arg(directory.path())).succeeded();
    assert_eq!(judge(directory.path()), 1);
}

#[test]
fn nginx_before_a_slow_upstream_leads_to_that_peer() {
    stage("nginx-slow-upstream");
}

#[test]
fn a_call_that_is_never_answered_leads_to_its_peer() {
    stage("slow-peer-never-answers");
}
