//! Folded stacks, parsed as a flame-graph tool would.

use std::fmt;
use std::time::Duration;

/// Some lines of `report --format folded`.
#[derive(Clone, Debug)]
pub struct Folded {
    pub lines: Vec<Line>,
}

/// One stack.
#[derive(Clone, Debug)]
pub struct Line {
    pub comm: String,
    /// Outermost first. Kernel frames end in `_[k]`.
    pub frames: Vec<String>,
    pub time: Duration,
}

impl Folded {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let parse = |line: &str| {
            let (stack, microseconds) = line.rsplit_once(' ')?;
            let mut frames = stack.split(';').map(str::to_owned);
            let time = Duration::from_micros(microseconds.parse().ok()?);
            Some(Line { comm: frames.next()?, frames: frames.collect(), time })
        };
        let lines = text.lines().map(|line| parse(line).unwrap_or_else(|| panic!("bad: {line}")));
        Self { lines: lines.collect() }
    }

    pub fn filter(&self, keep: impl Fn(&Line) -> bool) -> Self {
        Self { lines: self.lines.iter().filter(|line| keep(line)).cloned().collect() }
    }

    /// The stacks of threads with this name.
    pub fn thread(&self, comm: &str) -> Self {
        self.filter(|line| line.comm == comm)
    }

    /// The stacks that have exactly this frame.
    pub fn under(&self, frame: &str) -> Self {
        self.filter(|line| line.has(frame))
    }

    pub fn total(&self) -> Duration {
        self.lines.iter().map(|line| line.time).sum()
    }

    /// The share of the time whose stacks reach their thread's entry point.
    pub fn whole_share(&self) -> f64 {
        self.filter(Line::is_whole).total().div_duration_f64(self.total())
    }

    /// The stack with the most time.
    #[track_caller]
    pub fn heaviest(&self) -> &Line {
        self.lines.iter().max_by_key(|line| line.time).expect("there is no such stack")
    }
}

impl Line {
    pub fn has(&self, frame: &str) -> bool {
        self.frames.iter().any(|name| name == frame)
    }

    /// Whether it has frames, and no marker for missing ones.
    pub fn is_whole(&self) -> bool {
        let markers = ["[truncated]", "[lost]", "[unsampled]"];
        !self.frames.is_empty() && !markers.iter().any(|marker| self.has(marker))
    }

    /// The user frames, outermost first, after any marker such as `[truncated]`.
    pub fn user(&self) -> Vec<&str> {
        self.frames.iter().map(String::as_str).filter(|name| !name.ends_with("_[k]")).collect()
    }

    /// The kernel frames, outermost first, without their suffix.
    pub fn kernel(&self) -> Vec<&str> {
        self.frames.iter().filter_map(|name| name.strip_suffix("_[k]")).collect()
    }
}

impl fmt::Display for Folded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| {
            writeln!(f, "{};{} {}", line.comm, line.frames.join(";"), line.time.as_micros())
        })
    }
}
