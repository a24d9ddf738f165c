//! What `top` shows, and what its keys do.

use super::cursor::Cursor;
use super::look::Look;
use super::{detail, table};
use crate::analysis::{By, Filter, Profile, Row, rows};
use crate::render::summary::caveats;
use crate::render::units::{counted, duration, time_of_day};
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};
use std::cmp::Reverse;
use std::ops::ControlFlow;
use std::time::Duration;

const LIST_KEYS: &str =
    "↑↓ move  Enter stacks  p/t/c process/thread/cgroup  i idle  Space pause  q quit";
const DETAIL_KEYS: &str = "↑↓ move  Esc back  k kernel frames  i idle  Space pause  q quit";
const PAGE: isize = 10;

/// What a row stands for.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Grouping {
    Process,
    Thread,
    Cgroup,
}

pub struct Screen {
    pub is_paused: bool,
    pub has_ended: bool,
    shows_goroutines: bool,
    grouping: Grouping,
    look: Look,
    row: Cursor,
    /// While a row is open.
    stack: Option<Cursor>,
}

impl Screen {
    pub fn new(grouping: Grouping, idle: bool, shows_goroutines: bool, colour: bool) -> Self {
        let look = Look { idle, kernel: false, colour, length: Duration::ZERO };
        let row = Cursor::default();
        Self {
            is_paused: false,
            has_ended: false,
            shows_goroutines,
            grouping,
            look,
            row,
            stack: None,
        }
    }

    /// What a profile must be filtered by before it is drawn.
    pub fn filter(&self) -> Filter {
        Filter { wall: true, goroutines: self.shows_goroutines, ..Filter::default() }
    }

    /// Acts on a key. The screen must be drawn before the next.
    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let cursor = self.stack.as_mut().unwrap_or(&mut self.row);
        match key.code {
            KeyCode::Char('q') => return ControlFlow::Break(()),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                return ControlFlow::Break(());
            }
            KeyCode::Up => cursor.step(-1),
            KeyCode::Down => cursor.step(1),
            KeyCode::PageUp => cursor.step(-PAGE),
            KeyCode::PageDown => cursor.step(PAGE),
            KeyCode::Home => *cursor = Cursor::default(),
            KeyCode::End => cursor.step(isize::MAX),
            KeyCode::Enter | KeyCode::Right if self.stack.is_none() => {
                self.row.step(0);
                self.stack = Some(Cursor::default());
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.stack = None,
            KeyCode::Char('p') => self.regroup(Grouping::Process),
            KeyCode::Char('t') => self.regroup(Grouping::Thread),
            KeyCode::Char('c') => self.regroup(Grouping::Cgroup),
            KeyCode::Char('g') => {
                self.shows_goroutines ^= true;
                self.regroup(self.grouping);
            }
            KeyCode::Char('i') => self.look.idle ^= true,
            KeyCode::Char('k') => self.look.kernel ^= true,
            KeyCode::Char(' ') => self.is_paused ^= true,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    pub fn draw(&mut self, frame: &mut Frame, profile: &Profile, verdict: &str) {
        let parts = [3, 3]
            .map(Constraint::Length)
            .into_iter()
            .chain([Constraint::Fill(1), Constraint::Length(1)]);
        let [head, lead, body, foot] = Layout::vertical(parts).areas(frame.area());
        self.look.length = profile.recording.length;
        let (by, noun) = match self.grouping {
            Grouping::Process => (By::Process, "process"),
            Grouping::Thread => (By::Thread, profile.view.noun()),
            Grouping::Cgroup => (By::Cgroup, "cgroup"),
        };
        let mut rows = rows(profile, by, false, true);
        if !self.look.idle {
            rows.sort_by_key(|row: &Row| {
                Reverse((row.totals.stall, row.totals.unclear, row.totals.running))
            });
        }
        self.row.settle(&rows.iter().map(|row| &*row.key).collect::<Vec<_>>());
        frame.render_widget(ratatui::text::Text::from(self.head(profile)), head);
        frame.render_widget(Paragraph::new(verdict).wrap(Wrap { trim: true }), lead);
        match (&mut self.stack, self.row.key()) {
            (Some(cursor), Some(key)) => {
                let row = rows.iter().find(|row| row.key == key);
                detail::draw(frame, body, key, row, self.look, cursor);
            }
            _ => table::draw(frame, body, &rows, noun, self.look, &mut self.row.state),
        }
        let keys = if self.stack.is_some() { DETAIL_KEYS } else { LIST_KEYS };
        let switch = match (self.shows_goroutines, profile.goroutines.is_empty()) {
            (true, _) => "g threads  ",
            (false, false) => "g goroutines  ",
            (false, true) => "",
        };
        frame.render_widget(Line::from(format!("{switch}{keys}")).dim(), foot);
    }

    fn regroup(&mut self, grouping: Grouping) {
        (self.grouping, self.row, self.stack) = (grouping, Cursor::default(), None);
    }

    fn head(&self, profile: &Profile) -> Vec<Line<'static>> {
        let (recording, totals) = (&profile.recording, profile.totals());
        let state = match (self.has_ended, self.is_paused) {
            (true, _) => "ENDED: the targets are gone. ",
            (false, true) => "PAUSED. ",
            (false, false) => "",
        };
        if recording.length.is_zero() {
            return vec![Line::from(format!("{state}Collecting…"))];
        }
        let threads =
            counted(rows(profile, By::Thread, false, false).len() as u64, profile.view.noun());
        let (of, one) =
            if self.shows_goroutines { (" of goroutine", "goroutine") } else { ("", "thread") };
        let (length, end) = (duration(recording.length), time_of_day(recording.end));
        let [running, stall, unclear, idle] =
            [totals.running, totals.stall, totals.unclear, totals.idle]
                .map(|time| self.look.load(time));
        vec![
            Line::from(format!("{state}{threads}{of} in the {length} until {end}")).bold(),
            Line::from(format!(
                "{running} running, {stall} stalled, {unclear} unclear, {idle} idle (100% is one {one})"
            )),
            Line::from(caveats(profile).join("; ")).dim(),
        ]
    }
}
