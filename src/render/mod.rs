//! One module per output format.

pub mod diff;
mod folded;
pub mod html;
mod json;
mod markup;
pub mod palette;
pub mod perf;
mod perfetto;
pub mod pprof;
pub mod story;
pub mod style;
pub mod summary;
mod svg;
mod text;
mod timeline;
pub mod trace;
mod tree;
pub mod units;

use crate::analysis::{By, Entry, Profile};
use std::io::{self, Write};
use std::path::Path;

/// What a report is written as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Findings and tables for a terminal
    Text,
    /// One line per stack, for flame-graph tools
    Folded,
    /// Findings and rows for scripts
    Json,
    /// One page with findings, a flame graph and a timeline
    Html,
    /// A flame graph
    Svg,
    /// A timeline for ui.perfetto.dev
    Perfetto,
    /// For go tool pprof
    Pprof,
    /// A perf.data without the raw payload, for older perf script and hotspot
    Perf,
}

impl Format {
    /// Whether it is unfit for a terminal.
    pub fn is_binary(self) -> bool {
        matches!(self, Self::Perfetto | Self::Pprof | Self::Perf)
    }

    /// The format that a file's extension stands for.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        if name.ends_with(".pb.gz") || name.ends_with(".pprof.gz") {
            return Some(Self::Pprof);
        }
        match name.rsplit_once('.')?.1 {
            "txt" => Some(Self::Text),
            "folded" | "collapsed" => Some(Self::Folded),
            "json" => Some(Self::Json),
            "html" | "htm" => Some(Self::Html),
            "svg" => Some(Self::Svg),
            "pftrace" | "perfetto" | "perfetto-trace" => Some(Self::Perfetto),
            "pprof" | "pb" => Some(Self::Pprof),
            "data" => Some(Self::Perf),
            _ => None,
        }
    }
}

/// How a profile is shown. The default gives nothing away and suits a pipe.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Presentation")]
pub struct Options {
    /// Sum time by this key
    #[arg(long, value_name = "KEY", ignore_case = true)]
    pub by: Option<By>,
    /// Add file:line to frames that have debug information
    #[arg(long)]
    pub lines: bool,
    /// Add the waker's stack to folded lines, after a `--` frame
    #[arg(long)]
    pub wakers: bool,
    /// Show idle waits too (text, html)
    #[arg(long)]
    pub idle: bool,
    /// Show whole stacks (text)
    #[arg(long)]
    pub stacks: bool,
    /// Show the frame or evidence that decided each reason and verdict (text)
    #[arg(long)]
    pub explain: bool,
    /// Show this many findings and rows instead of one screenful; 0 for all (text)
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Whether the reader may see addresses in the kernel and in processes.
    #[arg(skip)]
    pub addresses: bool,
    #[arg(skip)]
    pub style: style::Style,
}

impl Options {
    /// The key of `--by`, which stands above an entry's stack. A stack needs none.
    fn heading(&self, entry: &Entry) -> Option<String> {
        let by = self.by.filter(|&by| by != By::Stack)?;
        Some(by.key(entry, self.lines, self.addresses))
    }
}

/// Writes a profile's `entries` in a format. `out` should be buffered.
pub fn render(
    profile: &Profile,
    format: Format,
    options: &Options,
    out: &mut dyn Write,
) -> io::Result<()> {
    match format {
        Format::Text => text::write(profile, options, out),
        Format::Folded => folded::write(profile, options, out),
        Format::Json => json::write(profile, options, out),
        Format::Html => html::write(profile, None, options, out),
        Format::Svg => svg::write(profile, options, out),
        Format::Perfetto => perfetto::write(profile, options, out),
        Format::Pprof => pprof::write(profile, options, out),
        Format::Perf => Err(io::Error::other("a perf.data is made by `perf::export`")),
    }
}
