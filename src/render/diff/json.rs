//! A comparison for scripts. docs/formats.md describes it.

use crate::analysis::{Change, Diff, Profile, Reason, StackChange, View};
use crate::render::units::rfc3339;
use serde::Serialize;
use serde_json::{Value, json};
use std::io::{self, Write};

/// Raised when a field goes or changes its meaning, not when one is added.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    before: Value,
    after: Value,
    idle: bool,
    view: View,
    total: Figures,
    reasons: Vec<Row<'a>>,
    stacks: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    reason: Reason,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    object: Option<&'a str>,
}

/// All per second of recording.
#[derive(Serialize)]
struct Figures {
    before: f64,
    after: f64,
    change: f64,
    before_waits: f64,
    after_waits: f64,
}

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let reason = |&(reason, change)| Row {
        reason,
        figures: figures(change),
        comm: None,
        stack: None,
        object: None,
    };
    let report = Report {
        version: VERSION,
        before: recording(diff.before),
        after: recording(diff.after),
        idle: diff.with_idle,
        view: diff.after.view,
        total: figures(diff.total),
        reasons: diff.reasons.iter().map(reason).collect(),
        stacks: diff.stacks.iter().map(stack).collect(),
    };
    serde_json::to_writer_pretty(&mut *out, &report)?;
    writeln!(out)
}

fn stack<'a>(stack: &'a StackChange) -> Row<'a> {
    Row {
        reason: stack.example.class.reason,
        figures: figures(stack.change),
        comm: Some(&stack.pool),
        stack: Some(stack.frames.iter().map(|frame| &*frame.name).collect()),
        object: stack.object.as_deref(),
    }
}

fn figures(change: Change) -> Figures {
    Figures {
        before: change.before.seconds,
        after: change.after.seconds,
        change: change.growth(),
        before_waits: change.before.waits,
        after_waits: change.after.waits,
    }
}

fn recording(profile: &Profile) -> Value {
    let recording = &profile.recording;
    json!({
        "hostname": recording.header.as_ref().map(|header| &header.hostname),
        "start": rfc3339(recording.start),
        "seconds": recording.length.as_secs_f64(),
    })
}
