//! One row opened: its stacks, and who ended their waits.

use super::cursor::Cursor;
use super::look::{Look, number, styled};
use crate::analysis::{
    self, FrameKind, Node, Reason, Verdict, WakerGroup, object_label, shown_frames,
};
use crate::model::Stack;
use crate::render::story::{site_label, waker_label};
use crate::render::units::{count, duration, percent};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::sync::Arc;

/// How many stacks are listed, and how many groups of wakers.
const MAX_STACKS: usize = 200;
const MAX_WAKERS: usize = 3;

pub fn draw(
    frame: &mut Frame,
    area: Rect,
    key: &str,
    row: Option<&analysis::Row>,
    look: Look,
    cursor: &mut Cursor,
) {
    let stacks = row.map(|row| stacks(row, look)).unwrap_or_default();
    let keys: Vec<_> = stacks.iter().map(identity).collect();
    let Some(chosen) = cursor.settle(&keys.iter().map(String::as_str).collect::<Vec<_>>()) else {
        let lack = if row.is_some() { "only idle waits; i shows them" } else { "no waits now" };
        return frame.render_widget(Line::from(format!("{key} has {lack}.")), area);
    };
    let listed = (stacks.len() as u16 + 1).min(area.height / 3).max(2);
    let [list, panes] =
        Layout::vertical([Constraint::Length(listed), Constraint::Fill(1)]).areas(area);
    frame.render_stateful_widget(table(key, &stacks, look), list, &mut cursor.state);

    let [left, right] = Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).areas(panes);
    let pane = |title, lines| {
        Paragraph::new::<Vec<Line>>(lines).block(Block::new().borders(Borders::TOP).title(title))
    };
    frame.render_widget(pane("Stack ", own_lines(&stacks[chosen], look)), left);
    frame.render_widget(pane("Woken by ", waker_lines(&stacks[chosen], look)), right);
}

/// A row's time by stack and class, the largest first.
fn stacks<'a>(row: &analysis::Row<'a>, look: Look) -> Vec<Node<'a>> {
    let mut groups: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for &entry in row.entries.iter().filter(|it| look.idle || it.class.verdict != Verdict::Idle) {
        let site = is_anywhere(entry.class.reason).then_some(&entry.class.site.frames);
        let stack = site.is_none().then_some(Arc::as_ptr(&entry.stack));
        let site = site.map(|frames| frames.iter().map(|frame| &frame.name).collect::<Vec<_>>());
        let key = (stack, site, entry.class.reason, entry.class.verdict);
        groups.entry(key).or_default().push(entry);
    }
    let mut nodes: Vec<_> = groups.into_values().map(|group| Node::new(group, false)).collect();
    nodes.sort_by_key(|node| Reverse(node.stats.time));
    nodes.truncate(MAX_STACKS);
    nodes
}

fn identity(node: &Node) -> String {
    let (class, entry) = (node.class(), node.entries[0]);
    let place = match is_anywhere(class.reason) {
        true => site_label(&class.site, &entry.stack, false),
        false => analysis::By::Stack.key(entry, false, false),
    };
    format!("{} {place}", class.reason.name())
}

/// A thread runs, and loses its CPU, at too many stacks to list each.
fn is_anywhere(reason: Reason) -> bool {
    matches!(reason, Reason::Running | Reason::Preempted)
}

fn table<'a>(key: &str, stacks: &[Node], look: Look) -> Table<'a> {
    let rows = stacks.iter().map(|node| {
        let (class, stats) = (node.class(), &node.stats);
        Row::new([
            number(look.load(stats.time)),
            number(count(look.per_second(stats.occurrences() as f64).round() as u64)),
            number(stats.longest.map_or("-".to_owned(), |wait| duration(wait.length))),
            Line::styled(class.reason.name(), look.style(class.reason)),
            Line::from(class.verdict.name()),
            Line::from(site_label(&class.site, &node.entries[0].stack, false)),
        ])
    });
    let numbers = ["time", "waits/s", "longest"].map(|title| number(title.to_owned()));
    let words = ["reason".into(), "verdict".into(), Line::from(format!("stacks of {key}"))];
    let widths = [7, 7, 7, 9, 7].map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
    styled(Table::new(rows, widths), Row::new(numbers.into_iter().chain(words)))
}

fn own_lines<'a>(node: &Node<'a>, look: Look) -> Vec<Line<'a>> {
    let on = node.objects().first().map(|on| format!(" on {}", object_label(&on.of, true)));
    let what = match node.class().reason {
        Reason::Running => "ran on a CPU".to_owned(),
        _ => format!("waited for {}{}", node.class().phrase(), on.unwrap_or_default()),
    };
    [Line::from(what).bold()].into_iter().chain(frames(&node.entries[0].stack, look)).collect()
}

fn waker_lines<'a>(node: &Node<'a>, look: Look) -> Vec<Line<'a>> {
    let mut lines = Vec::new();
    let wakers = node.wakers();
    for waker in wakers.iter().take(MAX_WAKERS) {
        let (share, label) = (percent(waker.time, node.attributed), waker_label(&waker.of, false));
        lines.push(Line::from(format!("{share} {label}")).bold());
    }
    if let Some(WakerGroup::Threads { stack, .. }) = wakers.first().map(|waker| &waker.of) {
        lines.extend(frames(stack, look));
    }
    for rival in node.rivals().iter().take(MAX_WAKERS) {
        lines.push(format!("lost the CPU to {}", analysis::thread_label(rival.of)).into());
    }
    if lines.is_empty() {
        lines.push(Line::from("no one that is known").dim());
    }
    lines
}

/// From the inside out. A stack with only kernel frames always shows them.
fn frames(stack: &Stack, look: Look) -> impl Iterator<Item = Line<'_>> {
    let with_kernel = look.kernel || stack.user.is_empty();
    shown_frames(stack, false).into_iter().rev().filter_map(move |frame| match frame.kind {
        FrameKind::Kernel => with_kernel.then(|| Line::from(format!("{} [k]", frame.name)).dim()),
        _ => Some(Line::from(frame.name)),
    })
}
