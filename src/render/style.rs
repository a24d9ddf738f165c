//! Colour and width of text for a terminal.

use std::io::IsTerminal;

/// What the reader's screen allows. The default suits a pipe or a file.
#[derive(Clone, Copy, Debug)]
pub struct Style {
    pub colour: bool,
    /// In characters.
    pub width: usize,
}

impl Default for Style {
    fn default() -> Self {
        Self { colour: false, width: 120 }
    }
}

impl Style {
    /// What suits standard output, given `NO_COLOR` and `TERM`.
    pub fn of_stdout() -> Self {
        let stdout = std::io::stdout();
        if !stdout.is_terminal() {
            return Self::default();
        }
        let columns = rustix::termios::tcgetwinsize(&stdout).map_or(0, |size| size.ws_col);
        Self {
            colour: wants_colour(&stdout),
            width: if columns == 0 { Self::default().width } else { usize::from(columns).max(60) },
        }
    }

    /// Text that leads.
    pub fn bold(self, text: &str) -> String {
        self.paint("1", text)
    }

    /// Text that recedes.
    pub fn dim(self, text: &str) -> String {
        self.paint("2", text)
    }

    /// Text that names a fault.
    pub fn alert(self, text: &str) -> String {
        self.paint("1;31", text)
    }

    fn paint(self, code: &str, text: &str) -> String {
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_owned() }
    }
}

/// Whether a stream is a terminal, and neither `NO_COLOR` nor `TERM` rules colour out.
pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Cuts text to `width` characters, the last of which is then `…`.
pub fn clip(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        return text.to_owned();
    }
    text.chars().take(width.saturating_sub(1)).chain(['…']).collect()
}
