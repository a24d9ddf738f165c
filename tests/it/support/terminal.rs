//! A terminal to type into and read off: a private tmux server.

use super::process::{Process, run, stdout_of};
use super::{PATIENCE, scratch, wait_until};
use std::process::Command;
use std::time::Instant;
use tempfile::TempDir;

pub struct Terminal {
    directory: TempDir,
    _server: Option<Process>,
}

impl Terminal {
    /// Runs a shell command in 130 columns and 40 rows, and then prints `exit STATUS`. `$OFFCPUD`
    /// is the binary under test.
    pub fn run(script: &str) -> Self {
        let mut terminal = Self { directory: scratch(), _server: None };
        let mut server = terminal.tmux(&["-D"]);
        server.env("OFFCPUD", super::offcpud::binary()).env("SHELL", "/bin/sh");
        terminal._server = Some(Process::spawn(server.env_remove("NO_COLOR")));
        // `-N` keeps a client from starting a server that nothing would stop.
        wait_until("tmux listens", || {
            run(&mut terminal.tmux(&["-N", "show", "-s"])).status.success()
        });
        let script = format!("{script}; echo \"exit $?\"; read -r _");
        stdout_of(&mut terminal.tmux(&["-N", "new-session", "-d", "-x130", "-y40", &script]));
        terminal
    }

    /// Presses keys, as tmux names them.
    pub fn press(&self, keys: &[&str]) {
        stdout_of(self.tmux(&["send-keys"]).args(keys));
    }

    pub fn resize(&self, columns: u32, rows: u32) {
        stdout_of(&mut self.tmux(&[
            "resize-window",
            &format!("-x{columns}"),
            &format!("-y{rows}"),
        ]));
    }

    /// Waits until the screen holds all of `words`, and returns it.
    #[track_caller]
    pub fn await_screen(&self, words: &[&str]) -> String {
        let (mut screen, start) = (String::new(), Instant::now());
        wait_until(&format!("the screen has {words:?}"), || {
            screen = stdout_of(&mut self.tmux(&["capture-pane", "-pJ"]));
            let has_all = words.iter().all(|word| screen.contains(word));
            let has_exited = screen.lines().any(|line| line.starts_with("exit "));
            assert!(has_all || !has_exited, "it ended without {words:?}:\n{screen}");
            assert!(has_all || start.elapsed() < PATIENCE, "it never had {words:?}:\n{screen}");
            has_all
        });
        screen
    }

    /// Whether any text on the screen has a colour.
    pub fn has_colour(&self) -> bool {
        let screen = stdout_of(&mut self.tmux(&["capture-pane", "-pe"]));
        screen.contains("\x1b[38;") || screen.contains("\x1b[31m")
    }

    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.directory.path().join("socket"));
        command.args(arguments).env_remove("TMUX").env_remove("DEBUGINFOD_URLS");
        command
    }
}
