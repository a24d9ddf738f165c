//! The tables of the text report.

use super::Page;
use crate::analysis::{
    self, By, FrameKind, Graph, Node, Profile, Reason, Row, Stats, Verdict, View, object_label,
    shown_frames, waker_label,
};
use crate::render::story::{about, lengths, longest_length, pool_of, site_label};
use crate::render::units::{count, duration, percent};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::time::Duration;

/// The largest nodes of one verdict.
pub fn nodes(page: &mut Page, graph: &Graph, verdict: Verdict, total: Duration, usual: usize) {
    let nodes = graph.nodes.iter().filter(|n| !n.filtered_out && n.class().verdict == verdict);
    let nodes: Vec<_> = nodes.filter(|node| page.view.shows(node.entries[0])).collect();
    if nodes.is_empty() {
        return;
    }
    let title = match verdict {
        Verdict::Stall => "Small stalls",
        Verdict::Unclear => "Unclear: idle or stalled",
        Verdict::Idle => "Idle",
        Verdict::Running => "Running",
    };
    let shown = page.limit(usual).min(nodes.len());
    header(page, "", &format!("{title}{}", of_all(shown, nodes.len())));
    for node in &nodes[..shown] {
        let (class, entry) = (node.class(), node.sites()[0].of);
        let threads: Vec<_> = node.threads().into_iter().map(|share| share.of).collect();
        let mut text = format!("{} [{}]", pool_of(&threads), class.reason.name());
        if node.stats.unfinished >= node.stats.time {
            text += " never woke";
        }
        if let [only] = &node.objects()[..]
            && !matches!(only.of, crate::model::Object::Futex { .. })
        {
            text += &format!(" on {}", object_label(&only.of, page.options.addresses));
        }
        let site = site_label(&entry.class.site, &entry.stack, page.options.lines);
        page.line(&format!("{}  {text} in {site}", numbers(&node.stats, total)));
        if let Some(decided_by) = class.decided_by().filter(|_| page.options.explain) {
            page.note(&format!("{:INDENT$}decided by {decided_by}", ""));
        }
        if page.options.stacks {
            page.stack(&entry.stack, INDENT, true);
        }
    }
}

/// The functions that were running themselves for longest, if any running time is shown.
pub fn functions(page: &mut Page, profile: &Profile, usual: usize) {
    let mut functions: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for entry in profile.entries.iter().filter(|entry| entry.class.reason == Reason::Running) {
        functions
            .entry(shown_frames(&entry.stack, page.options.lines).pop())
            .or_default()
            .push(entry);
    }
    let mut functions: Vec<_> =
        functions.into_iter().map(|(frame, entries)| (frame, Node::new(entries, false))).collect();
    if functions.is_empty() {
        return;
    }
    functions
        .sort_by_key(|(frame, node)| (Reverse(node.stats.time), frame.clone().map(|it| it.name)));
    let (shown, total) = (page.limit(usual).min(functions.len()), profile.totals().time);
    let title = format!("Running, by innermost function{}", of_all(shown, functions.len()));
    page.heading(&format!("{:>9} {:>5} {:>9}  {title}", "time", "share", "samples"));
    for (frame, node) in &functions[..shown] {
        let (name, entry) =
            (frame.as_ref().map_or("[no frames]", |it| &it.name), node.sites()[0].of);
        let kernel =
            if frame.as_ref().is_some_and(|it| it.kind == FrameKind::Kernel) { " [k]" } else { "" };
        let site = site_label(&entry.class.site, &entry.stack, page.options.lines);
        let callers = match site.strip_prefix(name) {
            Some(callers) if callers.is_empty() || callers.starts_with(" ←") => {
                callers.to_owned()
            }
            _ if site.is_empty() => site,
            _ => format!(" under {site}"),
        };
        page.line(&format!("{}  {name}{kernel}{callers}", numbers(&node.stats, total)));
        if page.options.stacks {
            page.stack(&entry.stack, INDENT, true);
        }
    }
}

/// The threads with the most stalled time, then the most unclear time.
pub fn threads(page: &mut Page, profile: &Profile, usual: usize) {
    let mut rows = analysis::rows(profile, By::Thread, false, false);
    rows.sort_by_key(|row| Reverse((row.totals.stall, row.totals.unclear)));
    let (shown, total) = (page.limit(usual).min(rows.len()), profile.totals().time);
    let order = if profile.view == View::OnCpu { "busiest" } else { "most stalled" };
    let who = if profile.view == View::Goroutines { "Kinds of goroutine" } else { "Threads" };
    header(page, "", &format!("{who}, {order} first{}", of_all(shown, rows.len())));
    for row in &rows[..shown] {
        page.line(&format!("{}  {}: {}", numbers(&row.stats, total), row.key, reasons(row)));
    }
}

/// The rows of one key.
pub fn rows(page: &mut Page, profile: &Profile, by: By) {
    let rows = analysis::rows(profile, by, page.options.lines, page.options.addresses);
    let shown = page.limit(if by == By::Stack { 10 } else { 30 }).min(rows.len());
    let total = profile.totals().time;
    let title = format!("By {}{}", format!("{by:?}").to_lowercase(), of_all(shown, rows.len()));
    let extra = format!("{:>9} {:>9} {:>9} {:>9}", "stalled", "idle", "p99", "longest");
    header(page, if by == By::Stack { "" } else { &extra }, &title);
    for row in &rows[..shown] {
        if by == By::Stack {
            stack_row(page, row, total);
            continue;
        }
        let cell = |time: Option<Duration>| {
            let shown = |time| format!("{}{}", about(&row.stats), duration(time));
            time.filter(|time| !time.is_zero()).map_or("-".to_owned(), shown)
        };
        let text = format!(
            "{} {:>9} {:>9} {:>9} {:>9}  {}",
            numbers(&row.stats, total),
            cell(Some(row.totals.stall)),
            cell(Some(row.totals.idle)),
            cell(row.stats.quantile(0.99)),
            row.stats.longest.map_or("-".to_owned(), longest_length),
            row.key,
        );
        // Keys are what the reader goes on with, so only what follows them is cut.
        match by {
            By::Reason | By::Cgroup | By::Object => page.lines.push(text),
            _ => page.line(&format!("{text}: {}", reasons(row))),
        }
    }
}

fn stack_row(page: &mut Page, row: &Row, total: Duration) {
    let entry = row.entries.iter().find(|entry| entry.is_first_part()).unwrap_or(&row.entries[0]);
    let mut threads: Vec<_> = row.entries.iter().map(|entry| &*entry.thread).collect();
    threads.sort_by_key(|thread| thread.tid);
    threads.dedup_by_key(|thread| thread.tid);
    let (who, verdict) = (pool_of(&threads), entry.class.verdict.name());
    let text = format!("{}  {who}, {verdict}: {}", numbers(&row.stats, total), reasons(row));
    page.lines.push(page.options.style.bold(&page.fit(&text)));
    let longest = row.entries.iter().find(|entry| entry.stats.longest == row.stats.longest);
    let waker = longest.and_then(|entry| entry.waker.as_ref()).map(waker_label);
    let waker = waker.map(|waker| format!(", woken by {waker}")).unwrap_or_default();
    page.note(&format!("    waits: {}{waker}", lengths(&row.stats)));
    if let Some(decided_by) = entry.class.decided_by().filter(|_| page.options.explain) {
        page.note(&format!("    decided by {decided_by}"));
    }
    page.stack(&entry.stack, 4, true);
    page.line("");
}

/// Where the text after [`numbers`] has begun.
const INDENT: usize = 29;

fn header(page: &mut Page, extra: &str, title: &str) {
    let gap = if extra.is_empty() { "" } else { " " };
    let events = if page.view.is_sampled() { "samples" } else { "waits" };
    page.heading(&format!("{:>9} {:>5} {events:>9}{gap}{extra}  {title}", "time", "share"));
}

fn numbers(stats: &Stats, total: Duration) -> String {
    let events = Some(stats.occurrences()).filter(|&waits| waits > 0).unwrap_or(stats.samples);
    let [time, waits] =
        [duration(stats.time), count(events)].map(|figure| format!("{}{figure}", about(stats)));
    format!("{time:>9} {:>5} {waits:>9}", percent(stats.time, total))
}

fn of_all(shown: usize, all: usize) -> String {
    if shown < all { format!(" ({shown} of {})", count(all as u64)) } else { String::new() }
}

fn reasons(row: &Row) -> String {
    let notable = row.top_reasons().into_iter().filter(|&(_, time)| time >= row.stats.time / 50);
    let parts = notable
        .take(3)
        .map(|(reason, time)| format!("{} {}", reason.name(), percent(time, row.stats.time)));
    parts.collect::<Vec<_>>().join(", ")
}
