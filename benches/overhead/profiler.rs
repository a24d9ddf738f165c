//! The profilers under comparison, behind one way to attach and stop them.

use crate::support::offcpud::Recorder;
use crate::support::process::{Process, stdout_of};
use crate::support::{scratch, wait_until};
use rustix::process::Signal;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Profiler {
    #[value(skip)]
    None,
    Offcpud,
    Exact,
    ExactNoWakers,
    Offcputime,
    /// Left out unless PERF names a perf that can record --off-cpu
    Perf,
}

/// A profiler at work, and the CPU time that it took to get there.
pub enum Attached {
    None,
    Offcpud(Recorder, Duration),
    Offcputime(Process, Duration),
    Perf(Process, Duration, TempDir),
}

/// What a profiler found, and its own CPU time from being attached to its exit.
#[derive(Default)]
pub struct Outcome {
    pub output: String,
    pub cpu: Duration,
}

/// A command for the perf that `PERF` names, in the directory of its recording.
fn perf(directory: &TempDir, arguments: &[&str]) -> Command {
    let mut command = Command::new(env::var_os("PERF").unwrap());
    command.args(arguments).current_dir(directory);
    command
}

/// Starts a peer. They say nothing when they begin, but then they sleep in `place`.
fn start_peer(command: &mut Command, place: &str) -> (Process, Duration) {
    let process = Process::spawn(command);
    let wchan = format!("/proc/{}/wchan", process.pid());
    wait_until("the profiler attaches", || {
        assert!(!process.has_exited(), "the profiler failed");
        fs::read_to_string(&wchan).unwrap().contains(place)
    });
    let spent = cpu_time(&process);
    (process, spent)
}

impl Profiler {
    pub fn is_at_hand(self) -> bool {
        self != Self::Perf || env::var_os("PERF").is_some()
    }

    pub fn attach(self, pid: u32, flags: &[&str]) -> Attached {
        let pid = pid.to_string();
        let offcpud = |more: &[&str]| {
            let recorder = Recorder::start(&[&["-p", &pid], flags, more].concat());
            let spent = cpu_time(&recorder.process);
            Attached::Offcpud(recorder, spent)
        };
        match self {
            Self::None => Attached::None,
            Self::Offcpud => offcpud(&[]),
            Self::Exact => offcpud(&["--exact"]),
            Self::ExactNoWakers => offcpud(&["--exact", "--no-wakers"]),
            Self::Offcputime => {
                let (process, spent) =
                    start_peer(Command::new("offcputime").args(["-p", &pid]), "nanosleep");
                Attached::Offcputime(process, spent)
            }
            Self::Perf => {
                let directory = scratch();
                // The dummy event keeps it from sampling the CPU as well.
                let flags = ["record", "--off-cpu", "-edummy", "-gB", "-operf.data", "-p", &pid];
                let (process, spent) = start_peer(&mut perf(&directory, &flags), "poll");
                Attached::Perf(process, spent, directory)
            }
        }
    }
}

impl Attached {
    pub fn stop(self) -> Outcome {
        let interrupt = |process: &Process| {
            process.signal(Signal::INT);
            wait_until("the profiler exits", || process.has_exited());
            cpu_time(process)
        };
        match self {
            Self::None => Outcome::default(),
            Self::Offcpud(recorder, before) => Outcome {
                cpu: interrupt(&recorder.process) - before,
                output: recorder.finish().report(&["--format", "folded"]),
            },
            Self::Offcputime(process, before) => Outcome {
                cpu: interrupt(&process) - before,
                output: process.finish().succeeded().stdout,
            },
            Self::Perf(process, before, directory) => Outcome {
                cpu: interrupt(&process) - before,
                output: stdout_of(&mut perf(&directory, &["script", "-i", "perf.data"])),
            },
        }
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "no profiler",
            Self::Offcpud => "offcpud",
            Self::Exact => "offcpud --exact",
            Self::ExactNoWakers => "… --no-wakers",
            Self::Offcputime => "offcputime",
            Self::Perf => "perf --off-cpu",
        })
    }
}

/// The CPU time of all threads of a process, which may be a zombie.
pub fn cpu_time(process: &Process) -> Duration {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: each call writes one value through a pointer to a local of its type.
    let read = unsafe {
        libc::clock_getcpuclockid(process.pid().cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    assert!(read, "cannot read the CPU clock of process {}", process.pid());
    Duration::new(time.tv_sec.cast_unsigned(), time.tv_nsec as u32)
}
