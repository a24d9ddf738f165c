//! A comparison for a terminal.

use super::{Options, factor, growth, rate, subject};
use crate::analysis::{Change, Diff, StackChange, View};
use crate::render::story::site_label;
use crate::render::style::clip;
use crate::render::summary::origin;
use crate::render::units::count;
use rustc_hash::FxHashMap;
use std::io::{self, Write};

/// A line of the lists of what grew and shrank.
struct Line<'a> {
    label: String,
    /// Of the stacks that it sums, the one that changed most.
    stack: &'a StackChange<'a>,
    change: Change,
}

pub fn write(diff: &Diff, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let style = options.style;
    writeln!(out, "Before: {}", origin(&diff.before.recording))?;
    writeln!(out, "After:  {}", origin(&diff.after.recording))?;
    let one = if diff.after.view == View::Goroutines { "goroutine" } else { "thread" };
    let doing = if diff.after.view == View::OffCpu { " waiting" } else { "" };
    writeln!(out, "{}, per second of recording. 1 s/s is one {one}{doing}.", subject(diff))?;
    let heading = |title: &str| style.bold(&columns(["before", "after", "change", ""], title));

    writeln!(out, "\n{}", heading("By reason"))?;
    for (reason, change) in &diff.reasons {
        writeln!(out, "{}", row(change, reason.name()))?;
    }
    writeln!(out, "{}", style.bold(&row(&diff.total, "total")))?;

    let places = places(diff, options);
    for (title, sign) in [("Grew", 1.0), ("Shrank", -1.0)] {
        let all: Vec<_> = places.iter().filter(|it| it.change.growth() * sign >= 1e-9).collect();
        let shown = if options.top == 0 { all.len() } else { all.len().min(options.top) };
        if shown > 0 {
            writeln!(out, "\n{}", heading(title))?;
        }
        for (rank, place) in all[..shown].iter().enumerate() {
            let line = clip(&row(&place.change, &place.label), style.width);
            writeln!(out, "{}", if rank == 0 && sign > 0.0 { style.alert(&line) } else { line })?;
            for frame in place.stack.frames.iter().rev().filter(|_| options.stacks) {
                writeln!(out, "      {}", frame.name)?;
            }
        }
        if shown < all.len() {
            let more = count((all.len() - shown) as u64);
            writeln!(out, "{}", style.dim(&format!("   … and {more} more; --top 0 lists all")))?;
        }
    }
    Ok(())
}

/// Stacks that would read alike are one line, unless they are shown whole.
fn places<'a>(diff: &'a Diff, options: &Options) -> Vec<Line<'a>> {
    let (mut places, mut index) = (Vec::<Line>::new(), FxHashMap::default());
    for (at, stack) in diff.stacks.iter().enumerate() {
        let class = &stack.example.class;
        let site = site_label(&class.site, &stack.example.stack, options.lines);
        let on = stack.object.as_ref().map(|object| format!(" {object}:")).unwrap_or_default();
        let label = format!("{} [{}]{on} {site}", stack.pool, class.reason.name());
        let at = *index.entry((label.clone(), options.stacks.then_some(at))).or_insert_with(|| {
            places.push(Line { label, stack, change: Change::default() });
            places.len() - 1
        });
        places[at].change += stack.change;
    }
    places.sort_by(|a, b| b.change.growth().abs().total_cmp(&a.change.growth().abs()));
    places
}

fn row(change: &Change, label: &str) -> String {
    let (before, after) = (rate(change.before.seconds), rate(change.after.seconds));
    columns([&before, &after, &growth(change), &factor(change)], label)
}

fn columns([before, after, growth, factor]: [&str; 4], label: &str) -> String {
    format!("{before:>10} {after:>10} {growth:>11} {factor:>6}  {label}")
}
