//! What `record` says at its end.

use crate::model::{Ending, Health, Tid, Update};
use crate::render::units::{counted, duration};
use indicatif::BinaryBytes;
use rustc_hash::FxHashSet;
use std::path::Path;
use std::time::Duration;

#[derive(Default)]
pub struct Summary {
    threads: FxHashSet<Tid>,
    waits: u64,
    length: Duration,
    time: Duration,
    complete: Duration,
    sampled: Duration,
    lost: Duration,
    health: Health,
}

impl Summary {
    pub fn add(&mut self, update: &Update) {
        match update {
            Update::Wait(wait) => {
                self.threads.insert(wait.thread.tid);
                self.waits += wait.count;
                self.time += wait.duration;
                match wait.stack.ending {
                    Ending::Complete => self.complete += wait.duration,
                    Ending::Lost => self.lost += wait.duration,
                    Ending::Truncated | Ending::Unsampled => {}
                }
                if wait.sampled {
                    self.sampled += wait.duration;
                }
            }
            Update::Drain(drain) => {
                self.length += drain.end.since(drain.start);
                self.health.add(&drain.health);
            }
            _ => {}
        }
    }

    pub fn waits(&self) -> u64 {
        self.waits
    }

    pub fn length(&self) -> Duration {
        self.length
    }

    /// Rounded down, so that 100% means all.
    fn share(&self, part: Duration) -> String {
        let permille = part.as_nanos() * 1000 / self.time.as_nanos().max(1);
        format!("{}.{}%", permille / 10, permille % 10)
    }

    fn losses(&self) -> String {
        let health = &self.health;
        let time = |time: Duration, what| (!time.is_zero()).then(|| duration(time) + what);
        let number = |count, noun, what| (count > 0).then(|| counted(count, noun) + what);
        let losses = [
            time(self.lost, " has no stack and stands under [lost]"),
            number(health.lost_records, "record", " found the buffer full (raise --buffer-size)"),
            number(health.missed_switches, "gap", " in a thread's switches, made up from CPU time"),
            number(health.anomalies, "time", " could not be true, which is a fault in offcpud"),
            number(
                health.skipped_hooks,
                "fork",
                " or exec went unseen, so short lives may be missing",
            ),
            number(health.untracked_threads, "thread", " could not be tracked"),
            time(health.unattributed, " at most, of exited threads, is not in the file"),
        ];
        let losses: Vec<_> = losses.into_iter().flatten().collect();
        if losses.is_empty() { "nothing".to_owned() } else { losses.join("\n            ") }
    }

    pub fn tell(&self, path: &Path, size: u64) -> String {
        let (shown, size) = (path.display(), BinaryBytes(size));
        let mut lines = vec![format!(
            "Recorded {} of {} over {}: {} off-CPU.",
            counted(self.waits, "wait"),
            counted(self.threads.len() as u64, "thread"),
            duration(self.length),
            duration(self.time),
        )];
        if !self.time.is_zero() {
            lines.push(format!(
                "  Stacks    complete for {} of the time",
                self.share(self.complete)
            ));
            lines.push(match self.health.skipped {
                0 => "  Sampling  none: every wait has its own stack".to_owned(),
                _ => format!(
                    "  Sampling  {} of the time was sampled; each thread's totals are exact",
                    self.share(self.sampled)
                ),
            });
        }
        lines.push(format!("  Lost      {}", self.losses()));
        lines.push(format!("  File      {shown}, {size}"));
        lines.push(format!("Next: {}", report_command(path)));
        lines.join("\n")
    }
}

/// What the user would type for a report of a recording.
pub fn report_command(path: &Path) -> String {
    // The file is root's alone.
    let sudo = if std::env::var_os("SUDO_UID").is_some() { "sudo " } else { "" };
    format!("{sudo}offcpud report {}", path.display())
}
