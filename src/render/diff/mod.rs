//! A comparison of two recordings, as text, JSON or a differential flame graph.

mod changes;
mod flame;
mod json;
mod text;

pub use changes::{Changes, changes};

use super::style::Style;
use super::units::duration;
use crate::analysis::{Change, Diff, View};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

/// What a comparison is written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The largest changes, for a terminal
    Text,
    /// Every change, for scripts
    Json,
    /// A flame graph, red where waiting grew and blue where it shrank
    Svg,
}

impl Format {
    /// The format that a file's extension stands for.
    pub fn of_path(path: &Path) -> anyhow::Result<Self> {
        match super::Format::of_path(path) {
            None | Some(super::Format::Text) => Ok(Self::Text),
            Some(super::Format::Json) => Ok(Self::Json),
            Some(super::Format::Svg) => Ok(Self::Svg),
            Some(_) => anyhow::bail!(
                "a comparison cannot be written as {} suggests; name it .txt, .json or .svg",
                path.display()
            ),
        }
    }
}

/// How a comparison is shown.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Presentation")]
pub struct Options {
    /// Compare idle time too
    #[arg(long, conflicts_with = "no_idle")]
    pub idle: bool,
    /// Tell frames apart by file:line, where there is debug information
    #[arg(long)]
    pub lines: bool,
    /// Show whole stacks instead of call sites (text)
    #[arg(long)]
    pub stacks: bool,
    /// Show this many changes in each direction; 0 for all (text)
    #[arg(long, value_name = "N", default_value_t = 5)]
    pub top: usize,
    #[arg(skip)]
    pub style: Style,
}

/// Writes a comparison in a format. `out` should be buffered.
pub fn render(
    diff: &Diff,
    format: Format,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Text => text::write(diff, options, out),
        Format::Json => json::write(diff, out),
        Format::Svg => flame::write(diff, out),
    }
}

/// Seconds a second, without a sign: `120 ms/s`.
fn rate(seconds: f64) -> String {
    match Duration::try_from_secs_f64(seconds.abs()).unwrap_or(Duration::MAX) {
        Duration::ZERO => "0".to_owned(),
        time => format!("{}/s", duration(time)),
    }
}

/// The growth with its sign: `+120 ms/s`.
fn growth(change: &Change) -> String {
    match rate(change.growth()) {
        none if none == "0" => none,
        some => format!("{}{some}", if change.growth() < 0.0 { '-' } else { '+' }),
    }
}

/// The growth in proportion: `new`, `gone`, `×3.2`, `-40%`.
fn factor(change: &Change) -> String {
    match (change.before.seconds, change.after.seconds) {
        (0.0, 0.0) => String::new(),
        (0.0, _) => "new".to_owned(),
        (_, 0.0) => "gone".to_owned(),
        (before, after) if after >= before * 100.0 => format!("×{:.0}", after / before),
        (before, after) if after >= before * 2.0 => format!("×{:.1}", after / before),
        (before, after) => format!("{:+.0}%", (after / before - 1.0) * 100.0),
    }
}

/// What the figures count.
fn subject(diff: &Diff) -> String {
    let (view, but) = (diff.after.view, if diff.with_idle { "" } else { " that is not idle" });
    format!("{} time{}", view.title(), if view == View::OnCpu { "" } else { but })
}
