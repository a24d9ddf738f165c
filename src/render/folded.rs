//! Folded stacks: `comm;outermost;…;innermost;kernel_frame_[k] MICROSECONDS`.

use super::Options;
use crate::analysis::{By, Entry, FrameKind, Profile, interrupt_label, shown_frames};
use crate::model::{Stack, Waker};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Writes one line per stack, in the order of their text.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let mut nanos: BTreeMap<String, u128> = BTreeMap::new();
    for entry in &profile.entries {
        *nanos.entry(line(entry, options)).or_default() += entry.stats.time.as_nanos();
    }
    // Rounding the running sum keeps the total exact however many lines there are.
    let (mut sum, mut written) = (0, 0);
    for (line, time) in nanos {
        sum += time;
        let micros = (sum + 500) / 1000 - written;
        written += micros;
        if micros > 0 {
            writeln!(out, "{line} {micros}")?;
        }
    }
    Ok(())
}

fn line(entry: &Entry, options: &Options) -> String {
    let mut line = String::new();
    if let Some(key) = options.heading(entry) {
        push(&mut line, &key, "");
    }
    if options.by != Some(By::Thread) {
        push(&mut line, &entry.thread.comm, "");
    }
    push_stack(&mut line, &entry.stack, options.lines, false);
    match entry.waker.as_ref().filter(|_| options.wakers) {
        // As in offwaketime: the waker's stack stands on its head, its name last.
        Some(Waker::Thread(waker)) => {
            push(&mut line, "--", "");
            push_stack(&mut line, &waker.stack, options.lines, true);
            push(&mut line, &waker.thread.comm, "");
        }
        Some(Waker::Interrupt(interrupt)) => {
            push(&mut line, "--", "");
            push(&mut line, &format!("[{}]", interrupt_label(*interrupt)), "");
        }
        None => {}
    }
    line
}

fn push_stack(line: &mut String, stack: &Stack, lines: bool, innermost_first: bool) {
    let mut frames = shown_frames(stack, lines);
    if innermost_first {
        frames.reverse();
    }
    for frame in frames {
        push(line, &frame.name, if frame.kind == FrameKind::Kernel { "_[k]" } else { "" });
    }
}

/// The format has no escapes, so `;` becomes `:` as in other tools. They also trim a line and skip
/// one that starts with `#`.
fn push(line: &mut String, name: &str, suffix: &str) {
    if !line.is_empty() {
        line.push(';');
    } else if name.is_empty() || name.starts_with(['#', ' ']) {
        line.push('_');
    }
    match name.contains(';') {
        true => line.push_str(&name.replace(';', ":")),
        false => line.push_str(name),
    }
    line.push_str(suffix);
}
