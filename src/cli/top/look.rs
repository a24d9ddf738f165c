//! How all of `top`'s tables look.

use crate::analysis::Reason;
use crate::render::palette::Colour;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Row, Table};
use std::time::Duration;

/// How figures are shown.
#[derive(Clone, Copy)]
pub struct Look {
    pub idle: bool,
    pub kernel: bool,
    pub colour: bool,
    /// The time that the figures cover.
    pub length: Duration,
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

/// A table with its header and cursor as all of `top`'s have them.
pub fn styled<'a>(table: Table<'a>, header: Row<'a>) -> Table<'a> {
    table.header(header.reversed()).highlight_symbol("> ").row_highlight_style(Style::new().bold())
}

pub fn number(text: String) -> Line<'static> {
    Line::from(text).right_aligned()
}
