//! How a live subcommand ends: by a signal, or with its command.

use anyhow::Result;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};
use tokio::signal::unix::{Signal, SignalKind, signal};

const POLL: Duration = Duration::from_millis(25);
/// How long a command has to follow a signal that most likely reached it too.
const GRACE: Duration = Duration::from_secs(2);

/// The signals that end a recording. A lost terminal is one of them, except under nohup.
pub struct Stops {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
    last: Option<i32>,
}

impl Stops {
    pub fn new() -> Result<Self> {
        // Over a file size limit, a write is to fail as on a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?,
            last: None,
        })
    }

    pub async fn next(&mut self) {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        self.last = Some(tokio::select! {
            _ = self.interrupt.recv() => libc::SIGINT,
            _ = self.terminate.recv() => libc::SIGTERM,
            Some(()) = hangup => libc::SIGHUP,
        });
    }
}

fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (libc::SIGHUP - 1) & 1 == 1)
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

/// Says so if the command outlives us.
pub fn leave(child: &mut Child) {
    if let Ok(None) = child.try_wait() {
        say(&format!("The command is left running, as process {}.", child.id()));
    }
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
            leave(&mut child);
            return Ok(ExitCode::from(stops.last.map_or(0, |signal| 128 + signal as u8)));
        }
        tokio::select! {
            () = tokio::time::sleep(POLL) => {}
            () = stops.next() => drop(give_up_at.get_or_insert(Instant::now() + GRACE)),
        }
    }
}
