//! How a live subcommand ends: by a signal, or with its command.

use anyhow::Result;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};
use tokio::signal::unix::{Signal, SignalKind, signal};

const POLL: Duration = Duration::from_millis(25);
/// How long a command has to follow a signal that most likely reached it too.
const GRACE: Duration = Duration::from_secs(2);

/// The signals that end a recording. A lost terminal is one of them.
pub struct Stops([Signal; 3]);

impl Stops {
    pub fn new() -> Result<Self> {
        let [a, b, c] = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        // Over a file size limit, a write is to fail as on a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self([signal(a)?, signal(b)?, signal(c)?]))
    }

    pub async fn next(&mut self) {
        let [a, b, c] = &mut self.0;
        tokio::select! { _ = a.recv() => {}, _ = b.recv() => {}, _ = c.recv() => {} }
    }
}

/// Unlike `eprintln`, this survives a terminal that has gone.
pub fn say(text: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// A command's status as a shell would give it.
pub fn exit_code(status: std::process::ExitStatus) -> ExitCode {
    ExitCode::from(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
}

/// Waits for the command, which is never signalled. After a signal to us, it is left running.
pub async fn status_of(mut child: Child, interrupted: bool, stops: &mut Stops) -> Result<ExitCode> {
    let mut give_up_at = interrupted.then(|| Instant::now() + GRACE);
    if !interrupted && child.try_wait()?.is_none() {
        say("The command is still running; waiting for its exit.");
    }
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(exit_code(status));
        }
        if give_up_at.is_some_and(|time| Instant::now() > time) {
            say(&format!("The command is left running, as process {}.", child.id()));
            return Ok(ExitCode::SUCCESS);
        }
        tokio::select! {
            () = tokio::time::sleep(POLL) => {}
            () = stops.next() => drop(give_up_at.get_or_insert(Instant::now() + GRACE)),
        }
    }
}
