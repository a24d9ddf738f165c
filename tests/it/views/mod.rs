//! The formats for looking at a profile, `diff`, `top`, and the help that comes with them.

mod diff;
mod formats;
mod help;
mod page;
mod top;

use crate::support::offcpud::{Recording, record};
use crate::support::process::stdout_of;
use crate::support::workload::workload;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// A thread `waiter` waits for a lock that `holder` sleeps with. Every such wait is direct.
fn contention(rounds: u32, milliseconds: u32) -> Recording {
    let mut holder = workload("holder");
    holder.args([&rounds.to_string(), &milliseconds.to_string(), "waiter"]);
    record(&["--off-cpu-thresh", "10ms"], &holder)
}

/// The text of an XPath expression in a document, which must be well-formed.
#[track_caller]
fn xpath(file: &Path, expression: &str) -> String {
    stdout_of(Command::new("xmllint").args(["--xpath", &format!("string({expression})")]).arg(file))
}

/// An XPath expression for a frame of an SVG flame graph.
fn frame(name: &str) -> String {
    format!("//*[@data-name='{name}']")
}

/// Reads a time as people do: `1.20 s`.
#[track_caller]
pub fn read_time(text: &str) -> Duration {
    let mut words = text.split([' ', ',']).filter(|word| !word.is_empty());
    let number: f64 = words.next().and_then(|word| word.parse().ok()).expect(text);
    let power = ["s", "ms", "µs", "ns"].iter().position(|&unit| Some(unit) == words.clone().next());
    Duration::from_secs_f64(number / 1000_f64.powi(power.expect(text) as i32))
}

/// Writes a report beside the recording, in the format that its name says.
pub fn written(recording: &Recording, name: &str, flags: &[&str]) -> PathBuf {
    let path = recording.path.with_file_name(name);
    recording.report(&[&["-o", path.to_str().unwrap()], flags].concat());
    path
}
