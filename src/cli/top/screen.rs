//! What `top` shows, and what its keys do.

use super::{detail, table};
use crate::analysis::{By, Profile, Reason, Row, rows};
use crate::render::palette::Colour;
use crate::render::summary::caveats;
use crate::render::units::{counted, duration, time_of_day};
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::TableState;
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

/// How figures are shown.
#[derive(Clone, Copy)]
pub struct Look {
    pub idle: bool,
    pub kernel: bool,
    colour: bool,
    /// The time that the figures cover.
    length: Duration,
}

/// A choice in a list that is sorted anew for each picture. It stays with its item.
#[derive(Default)]
pub struct Cursor {
    pub state: TableState,
    /// `None` until a key has moved it: it then stays at the top.
    key: Option<String>,
    steps: Option<isize>,
}

pub struct Screen {
    pub is_paused: bool,
    pub has_ended: bool,
    grouping: Grouping,
    look: Look,
    row: Cursor,
    /// While a row is open.
    stack: Option<Cursor>,
}

impl Look {
    pub fn style(self, reason: Reason) -> Style {
        match self.colour {
            true => Style::new().fg(Color::Indexed(Colour::of(reason).indexed())),
            false => Style::new(),
        }
    }

    /// Time as a share of the window, so that 100% is one thread waiting throughout.
    pub fn load(self, time: Duration) -> String {
        match self.per_second(time.as_secs_f64()) * 100.0 {
            0.0 => "-".to_owned(),
            share if share < 99.95 => format!("{share:.1}%"),
            share => format!("{share:.0}%"),
        }
    }

    pub fn per_second(self, amount: f64) -> f64 {
        amount / self.length.as_secs_f64().max(1e-9)
    }
}

impl Cursor {
    /// Applies the keys since the last picture to a list, and returns the chosen index.
    pub fn settle(&mut self, keys: &[&str]) -> Option<usize> {
        let last = keys.len().checked_sub(1)?;
        let at = self.key.as_ref().map_or(0, |key| {
            let found = keys.iter().position(|other| other == key);
            found.or(self.state.selected()).unwrap_or(0)
        });
        let at = at.min(last).saturating_add_signed(self.steps.unwrap_or(0)).min(last);
        if self.steps.take().is_some() {
            self.key = Some(keys[at].to_owned());
        }
        self.state.select(Some(at));
        Some(at)
    }
}

impl Screen {
    pub fn new(grouping: Grouping, idle: bool, colour: bool) -> Self {
        let look = Look { idle, kernel: false, colour, length: Duration::ZERO };
        let row = Cursor::default();
        Self { is_paused: false, has_ended: false, grouping, look, row, stack: None }
    }

    /// Acts on a key. The screen must be drawn before the next.
    pub fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let cursor = self.stack.as_mut().unwrap_or(&mut self.row);
        match key.code {
            KeyCode::Char('q') => return ControlFlow::Break(()),
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => {
                return ControlFlow::Break(());
            }
            KeyCode::Up => cursor.steps = Some(-1),
            KeyCode::Down => cursor.steps = Some(1),
            KeyCode::PageUp => cursor.steps = Some(-PAGE),
            KeyCode::PageDown => cursor.steps = Some(PAGE),
            KeyCode::Home => *cursor = Cursor::default(),
            KeyCode::End => cursor.steps = Some(isize::MAX),
            KeyCode::Enter | KeyCode::Right if self.stack.is_none() => {
                (self.row.steps, self.stack) = (Some(0), Some(Cursor::default()));
            }
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace => self.stack = None,
            KeyCode::Char('p') => self.regroup(Grouping::Process),
            KeyCode::Char('t') => self.regroup(Grouping::Thread),
            KeyCode::Char('c') => self.regroup(Grouping::Cgroup),
            KeyCode::Char('i') => self.look.idle ^= true,
            KeyCode::Char('k') => self.look.kernel ^= true,
            KeyCode::Char(' ') => self.is_paused ^= true,
            _ => {}
        }
        ControlFlow::Continue(())
    }

    pub fn draw(&mut self, frame: &mut Frame, profile: &Profile) {
        let parts = [Constraint::Length(3), Constraint::Fill(1), Constraint::Length(1)];
        let [head, body, foot] = Layout::vertical(parts).areas(frame.area());
        self.look.length = profile.recording.length;
        let (by, noun) = match self.grouping {
            Grouping::Process => (By::Process, "process"),
            Grouping::Thread => (By::Thread, "thread"),
            Grouping::Cgroup => (By::Cgroup, "cgroup"),
        };
        let mut rows = rows(profile, by, false, true);
        if !self.look.idle {
            rows.sort_by_key(|row: &Row| Reverse((row.totals.stall, row.totals.unclear)));
        }
        self.row.settle(&rows.iter().map(|row| &*row.key).collect::<Vec<_>>());
        frame.render_widget(ratatui::text::Text::from(self.head(profile)), head);
        match (&mut self.stack, &self.row.key) {
            (Some(cursor), Some(key)) => {
                let row = rows.iter().find(|row| row.key == *key);
                detail::draw(frame, body, key, row, self.look, cursor);
            }
            _ => table::draw(frame, body, &rows, noun, self.look, &mut self.row.state),
        }
        let keys = if self.stack.is_some() { DETAIL_KEYS } else { LIST_KEYS };
        frame.render_widget(Line::from(keys).dim(), foot);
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
        let threads = counted(rows(profile, By::Thread, false, false).len() as u64, "thread");
        let (length, end) = (duration(recording.length), time_of_day(recording.end));
        let [stall, unclear, idle] =
            [totals.stall, totals.unclear, totals.idle].map(|time| self.look.load(time));
        vec![
            Line::from(format!("{state}{threads} in the {length} until {end}")).bold(),
            Line::from(format!(
                "{stall} stalled, {unclear} unclear, {idle} idle (100% is one thread waiting)"
            )),
            Line::from(caveats(profile).join("; ")).dim(),
        ]
    }
}
