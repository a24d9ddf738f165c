//! The lines of `offcpud trace`.

use super::story::site_label;
use super::style::{Style, clip};
use super::units::{duration, time_of_day};
use crate::analysis::{
    Class, FrameKind, interrupt_label, object_label, shown_frames, symbol_label, thread_label,
    waker_label,
};
use crate::model::{Object, Stack, Wait, Waker};
use serde_json::{Value, json};
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

/// One wait that has ended, or a run of like ones.
#[derive(Clone, Debug)]
pub struct Line {
    /// The last of the run.
    pub wait: Wait,
    /// That of the larger part of the wait.
    pub class: Class,
    pub end: SystemTime,
    pub count: u64,
    /// The lengths of the run, summed.
    pub length: Duration,
    /// It began before the trace did, and is counted from then.
    pub cut: bool,
}

/// How lines are written.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Presentation")]
pub struct Layout {
    /// Show each wait's stack, and its waker's
    #[arg(long)]
    pub stacks: bool,
    /// Add file:line to frames that have debug information
    #[arg(long)]
    pub lines: bool,
    /// Write one JSON object per wait
    #[arg(long)]
    pub json: bool,
    #[arg(skip)]
    pub style: Style,
}

impl Line {
    /// Takes in the next line if it would read the same but for its times, or gives it back.
    pub fn absorb(&mut self, next: Self) -> Option<Self> {
        let (own, other) = (&self.wait, &next.wait);
        let same_waker = match (&own.waker, &other.waker) {
            (Some(Waker::Thread(a)), Some(Waker::Thread(b))) => {
                a.thread == b.thread && a.stack == b.stack
            }
            (a, b) => a == b,
        };
        let alike = own.thread == other.thread
            && own.stack == other.stack
            && own.object == other.object
            && self.class.reason == next.class.reason
            && (!next.class.reason.is_cpu() || own.rival() == other.rival())
            && same_waker;
        if !alike {
            return Some(next);
        }
        let (count, length) = (self.count + next.count, self.length + next.length);
        *self = Self { count, length, cut: self.cut, ..next };
        None
    }
}

impl Layout {
    /// Writes the names of the columns, if there are any.
    pub fn header(&self, out: &mut dyn Write) -> io::Result<()> {
        if self.json {
            return Ok(());
        }
        let names = columns(["", "TIME", "DURATION", "THREAD", "REASON"]);
        writeln!(out, "{}", self.style.bold(&format!("{names} CALL SITE, WAKER")))
    }

    /// Writes a line, with its stacks if they are asked for.
    pub fn write(&self, line: &Line, out: &mut dyn Write) -> io::Result<()> {
        if self.json {
            return writeln!(out, "{}", self.json_line(line));
        }
        writeln!(out, "{}", self.text_line(line))?;
        if self.stacks {
            self.write_stack(&line.wait.stack, out)?;
            if let Some(Waker::Thread(waker)) = &line.wait.waker {
                writeln!(out, "          -- {}", thread_label(&waker.thread))?;
                self.write_stack(&waker.stack, out)?;
            }
        }
        Ok(())
    }

    fn text_line(&self, line: &Line) -> String {
        let (wait, class) = (&line.wait, &line.class);
        let run = if line.count > 1 { format!("[{}*]", line.count) } else { String::new() };
        let length = format!("{}{}", if line.cut { "≥" } else { "" }, duration(line.length));
        let (end, who) = (time_of_day(line.end), thread_label(&wait.thread));
        let start = columns([&run, &end, &length, &who, class.reason.name()]);
        let mut tail = match wait.object.as_deref() {
            None | Some(Object::Futex { .. } | Object::Many) => String::new(),
            Some(object) => format!(" on {}", object_label(object, true)),
        };
        if let Some(waker) = &wait.waker {
            tail += &format!(", woken by {}", waker_label(waker));
        }
        if let Some(rival) = wait.rival().filter(|_| class.reason.is_cpu()) {
            tail += &format!(", CPU lost to {}", thread_label(rival));
        }
        let room =
            self.style.width.saturating_sub(start.chars().count() + tail.chars().count() + 1);
        let site = clip(&site_label(&class.site, &wait.stack, self.lines), room.max(48));
        format!("{start} {site}{}", self.style.dim(&tail))
    }

    fn write_stack(&self, stack: &Stack, out: &mut dyn Write) -> io::Result<()> {
        shown_frames(stack, self.lines).iter().rev().try_for_each(|frame| {
            let suffix = if frame.kind == FrameKind::Kernel { " [k]" } else { "" };
            writeln!(out, "          {}{suffix}", frame.name)
        })
    }

    fn json_line(&self, line: &Line) -> Value {
        let (wait, class) = (&line.wait, &line.class);
        let names = |stack| shown_frames(stack, self.lines).into_iter().map(|frame| frame.name);
        let site = class.site.frames.iter().map(|symbol| symbol_label(symbol, self.lines));
        let mut value = json!({
            "time_ns": wait.time,
            "duration_ns": line.length.as_nanos() as u64,
            "runqueue_ns": wait.runqueue.as_nanos() as u64,
            "began_earlier": line.cut,
            "pid": wait.thread.pid,
            "tid": wait.thread.tid,
            "comm": wait.thread.comm,
            "cpu": wait.cpu,
            "cgroup": wait.cgroup.path,
            "reason": class.reason,
            "verdict": class.verdict,
            "site": site.collect::<Value>(),
            "object": wait.object.as_ref().map(|object| object_label(object, true)),
            "waker": wait.waker.as_ref().map(|waker| match waker {
                Waker::Interrupt(source) => json!({ "kind": interrupt_label(*source) }),
                Waker::Thread(by) => json!({
                    "kind": "thread", "pid": by.thread.pid, "tid": by.thread.tid, "comm": by.thread.comm,
                }),
            }),
            "rival": wait.rival(),
        });
        if self.stacks {
            value["stack"] = names(&wait.stack).collect();
            if let Some(Waker::Thread(waker)) = &wait.waker {
                value["waker"]["stack"] = names(&waker.stack).collect();
            }
        }
        value
    }
}

fn columns([run, end, length, who, reason]: [&str; 5]) -> String {
    format!("{run:6} {end:12} {length:>8} {who:22} {reason:9}")
}
