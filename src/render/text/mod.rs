//! The report for a terminal: findings first, on one screen.

mod tables;

use super::Options;
use super::story::{Paragraph, Status, lead, story};
use super::style::clip;
use super::summary::{caveats, origin};
use super::units::{count, counted, duration};
use crate::analysis::{
    By, Finding, FrameKind, Graph, Profile, Verdict, View, findings, rows, shown_frames,
};
use crate::model::Stack;
use std::io::{self, Write};

/// The lines that findings may take. The first is always told in full.
const FINDING_LINES: usize = 18;
/// The findings that get one line each after those.
const BRIEF_FINDINGS: usize = 3;

/// Lines of text, each cut to the screen's width.
struct Page<'a> {
    options: &'a Options,
    view: View,
    lines: Vec<String>,
}

impl Page<'_> {
    fn fit(&self, text: &str) -> String {
        clip(text.trim_end(), self.options.style.width)
    }

    fn line(&mut self, text: &str) {
        self.lines.push(self.fit(text));
    }

    fn note(&mut self, text: &str) {
        self.lines.push(self.options.style.dim(&self.fit(text)));
    }

    fn heading(&mut self, text: &str) {
        self.lines.extend([String::new(), self.options.style.bold(&self.fit(text))]);
    }

    /// How many rows to show where one screen has room for `usual`.
    fn limit(&self, usual: usize) -> usize {
        self.options.top.map_or(usual, |top| if top == 0 { usize::MAX } else { top })
    }

    /// A whole stack from the inside out, as debuggers print it. Its names are not cut.
    fn stack(&mut self, stack: &Stack, indent: usize, with_kernel: bool) {
        for frame in shown_frames(stack, self.options.lines).iter().rev() {
            let text = format!("{:indent$}{}", "", frame.name);
            if frame.kind != FrameKind::Kernel {
                self.lines.push(text);
            } else if with_kernel {
                self.lines.push(self.options.style.dim(&format!("{text} [k]")));
            }
        }
    }
}

/// Writes the findings and the largest other waits, or the table that `--by` asks for.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let mut page = Page { options, view: profile.view, lines: Vec::new() };
    let is_overview =
        options.by.is_none() && profile.view != View::OnCpu && !profile.entries.is_empty();
    if is_overview {
        overview(&mut page, profile);
    } else {
        summary(&mut page, profile);
        list_changes(&mut page, profile);
    }
    match options.by {
        _ if is_overview => {}
        // The summary's note has said so.
        _ if profile.why_empty.is_some() => {}
        _ if profile.entries.is_empty() && profile.view.is_sampled() => {}
        _ if profile.entries.is_empty() => page.heading("The recording holds no waits."),
        Some(by) => tables::rows(&mut page, profile, by),
        None => {
            tables::functions(&mut page, profile, 15);
            tables::threads(&mut page, profile, 5);
        }
    }
    page.lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

fn summary(page: &mut Page, profile: &Profile) {
    let (recording, totals) = (&profile.recording, profile.totals());
    let threads =
        counted(rows(profile, By::Thread, false, false).len() as u64, profile.view.noun());
    let events = match profile.view {
        View::OnCpu | View::Goroutines => counted(totals.samples, "sample"),
        _ => counted(totals.count, "wait"),
    };
    page.line(&format!("{}: {threads}, {events}", origin(recording)));
    let [time, stall, unclear, idle, running] =
        [totals.time, totals.stall, totals.unclear, totals.idle, totals.running].map(duration);
    let waiting = format!("{stall} stalled, {unclear} unclear, {idle} idle");
    page.line(&match profile.view {
        View::OffCpu => format!("{time} off-CPU: {waiting}"),
        View::OnCpu => format!("{time} on a CPU"),
        View::Goroutines => format!("{time} of goroutines: {running} running, {waiting}"),
        View::Wall => format!("{time} in all: {running} running, {waiting}"),
    });

    let caveats = caveats(profile);
    if !caveats.is_empty() {
        let note = format!("Note: {}", caveats.join("; "));
        page.lines.extend(wrap(&note, page.options.style.width));
    }
}

fn overview(page: &mut Page, profile: &Profile) {
    let graph = Graph::new(profile);
    let findings = findings(profile, &graph);
    let (lead, style) = (lead(profile, &graph, &findings, page.options), page.options.style);
    for row in lead.sentences.iter().flat_map(|sentence| wrap(sentence, style.width)) {
        page.lines.push(if lead.status == Status::Stalled {
            style.alert(&row)
        } else {
            style.bold(&row)
        });
    }
    page.line("");
    summary(page, profile);
    list_findings(page, &graph, &findings);
    list_changes(page, profile);
    let (total, spare) = (profile.totals().time, if findings.is_empty() { 8 } else { 3 });
    if findings.is_empty() {
        tables::nodes(page, &graph, Verdict::Stall, total, 3);
    }
    tables::nodes(page, &graph, Verdict::Unclear, total, spare);
    if page.options.idle {
        tables::nodes(page, &graph, Verdict::Idle, total, 20);
    }
    if profile.view != View::Goroutines {
        tables::functions(page, profile, 5);
    }
    tables::threads(page, profile, 3);
    page.line("");
    let is_offered = !profile.goroutines.is_empty() && profile.view != View::Goroutines;
    let goroutines = if is_offered { "--goroutines, " } else { "" };
    page.note(&format!(
        "More: {goroutines}--stacks, --idle, --explain, --top 0, --by reason|thread|stack|…"
    ));
}

fn list_findings(page: &mut Page, graph: &Graph, findings: &[Finding]) {
    let (start, mut briefs) = (page.lines.len(), 0);
    for (rank, finding) in findings.iter().enumerate() {
        if rank == page.limit(usize::MAX) || briefs == BRIEF_FINDINGS {
            let more = count((findings.len() - rank) as u64);
            return page.note(&format!("   … and {more} more"));
        }
        let paragraphs = story(graph, finding, page.options).paragraphs;
        let before = page.lines.len();
        if briefs == 0 {
            page.line("");
            tell(page, rank + 1, &paragraphs, matches!(finding, Finding::Deadlock(_)));
        }
        let is_roomy = rank == 0 || page.options.top.is_some() || page.options.stacks;
        if briefs > 0 || (!is_roomy && page.lines.len() - start > FINDING_LINES) {
            page.lines.truncate(before + usize::from(briefs == 0));
            let site = paragraphs[0].facts.iter().find(|(label, _)| *label == "in");
            let site = site.map(|(_, site)| format!(" in {site}")).unwrap_or_default();
            page.line(&format!("{}. {}{site}", rank + 1, paragraphs[0].headline));
            briefs += 1;
        }
    }
}

fn list_changes(page: &mut Page, profile: &Profile) {
    let Some(changes) = super::diff::changes(profile) else { return };
    page.heading(&changes.headline);
    for item in changes.items.iter().take(page.limit(3)) {
        page.line(&format!("   {}", item.text));
    }
}

fn tell(page: &mut Page, number: usize, paragraphs: &[Paragraph], is_deadlock: bool) {
    let style = page.options.style;
    for (at, paragraph) in paragraphs.iter().enumerate() {
        let (lead, indent) = match at {
            0 => (format!("{number}."), 3),
            _ => ("   └".to_owned(), 5),
        };
        let is_root = at == if is_deadlock { 0 } else { paragraphs.len() - 1 };
        for (row, text) in wrap(&paragraph.headline, style.width - indent).iter().enumerate() {
            let text = format!("{:1$} {text}", if row == 0 { &lead } else { "" }, indent - 1);
            page.lines.push(if is_root { style.alert(&text) } else { style.bold(&text) });
        }
        for (label, fact) in &paragraph.facts {
            // A path's last component is the one that matters, so it is never cut.
            let room = style.width.saturating_sub(indent + 9);
            let rows = match *label {
                "in" | "woken by" | "runs in" => vec![clip(fact, room)],
                _ => wrap(fact, room),
            };
            for (at, row) in rows.iter().enumerate() {
                let label = style.dim(&format!("{:8}", if at == 0 { label } else { "" }));
                page.lines.push(format!("{:indent$}{label} {row}", ""));
            }
        }
        if let Some(stack) = paragraph.stack.filter(|_| is_deadlock || page.options.stacks) {
            page.stack(stack, indent + 4, page.options.stacks);
        }
        if let Some(stack) = paragraph.running.filter(|_| page.options.stacks) {
            page.note(&format!("{:indent$}Its waker runs most at:", ""));
            page.stack(stack, indent + 4, true);
        }
    }
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match rows.last_mut() {
            Some(row) if row.chars().count() + word.chars().count() < width => {
                row.extend([" ", word]);
            }
            _ => rows.push(word.to_owned()),
        }
    }
    rows
}
