//! The list of processes, threads or cgroups.

use super::look::{Look, number, styled};
use crate::analysis::{self, Reason, Share, Verdict, tally};
use crate::render::units::{count, duration, percent};
use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table, TableState};
use std::time::Duration;

const BAR: usize = 16;
/// Narrower terminals get no bar.
const ROOM_FOR_BAR: u16 = 118;

pub fn draw(
    frame: &mut Frame,
    area: Rect,
    rows: &[analysis::Row],
    noun: &str,
    look: Look,
    state: &mut TableState,
) {
    let with_bar = area.width >= ROOM_FOR_BAR;
    let longest_key = rows.iter().map(|row| row.key.chars().count()).max().unwrap_or(0);
    let key_width = longest_key.clamp(noun.len(), noun.len().max(usize::from(area.width) / 3));
    let lines = rows.iter().map(|row| {
        let last = if look.idle { Verdict::Idle } else { Verdict::Unclear };
        let counted = row.entries.iter().filter(|it| it.class.verdict <= last);
        let reasons = tally(counted.map(|it| (it.class.reason, it.class.reason, it.stats.time)));
        let waits = count(look.per_second(row.stats.count as f64).round() as u64);
        let longest = row.stats.longest.map_or("-".to_owned(), |wait| duration(wait.length));
        let loads = [row.totals.running, row.totals.stall, row.totals.unclear, row.totals.idle]
            .map(|it| look.load(it));
        let numbers = loads.into_iter().chain([waits, longest]).map(number);
        let name = Line::from(tail(&row.key, key_width));
        Row::new([name].into_iter().chain(numbers).chain([split(&reasons, look, with_bar)]))
    });
    let titles =
        ["CPU", "stalled", "unclear", "idle", "waits/s", "longest"].map(|it| number(it.into()));
    let split_title = if look.idle { " all waits by reason" } else { " not idle, by reason" };
    let header = [Line::from(noun)].into_iter().chain(titles).chain([Line::from(split_title)]);
    let widths = [key_width as u16, 7, 7, 7, 7, 7, 7].map(Constraint::Length);
    let table = Table::new(lines, widths.into_iter().chain([Constraint::Fill(1)]));
    frame.render_stateful_widget(styled(table, Row::new(header)), area, state);
}

/// The end of a key tells it from others: an id, or a cgroup's last component.
fn tail(key: &str, width: usize) -> String {
    match key.chars().count().saturating_sub(width) {
        0 => key.to_owned(),
        excess => ['…'].into_iter().chain(key.chars().skip(excess + 1)).collect(),
    }
}

/// A bar and its words. Neighbours differ in shade too, for terminals without colour.
fn split(reasons: &[Share<Reason>], look: Look, with_bar: bool) -> Line<'static> {
    let total: Duration = reasons.iter().map(|share| share.time).sum();
    let mut spans = vec![Span::raw(" ")];
    let (mut sum, mut drawn) = (Duration::ZERO, 0);
    for (share, shade) in reasons.iter().zip(["█", "▓", "▒", "░"].iter().cycle()) {
        sum += share.time;
        let end = (sum.div_duration_f64(total) * BAR as f64).round() as usize;
        if with_bar {
            spans.push(Span::styled(shade.repeat(end - drawn), look.style(share.of)));
        }
        drawn = end;
    }
    spans.extend(with_bar.then(|| Span::raw(" ")));
    for share in reasons.iter().filter(|share| share.time >= total / 50) {
        spans.push(Span::styled(share.of.name(), look.style(share.of)));
        spans.push(Span::raw(format!(" {}  ", percent(share.time, total))));
    }
    Line::from(spans)
}
