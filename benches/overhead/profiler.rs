//! The profilers under comparison, behind one way to attach and stop them.

use crate::support::offcpud::Recorder;
use crate::support::process::Process;
use crate::support::wait_until;
use rustix::process::Signal;
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Profiler {
    #[value(skip)]
    None,
    Offcpud,
    Exact,
    Offcputime,
}

/// A profiler at work, and the CPU time that it took to get there.
pub enum Attached {
    None,
    Offcpud(Recorder, Duration),
    Offcputime(Process, Duration),
}

/// What a profiler found, and its own CPU time from being attached to its exit.
#[derive(Default)]
pub struct Outcome {
    pub output: String,
    pub cpu: Duration,
}

impl Profiler {
    pub fn attach(self, target: &Process, flags: &[&str]) -> Attached {
        self.attach_to(target.pid(), flags)
    }

    pub fn attach_to(self, pid: u32, flags: &[&str]) -> Attached {
        let pid = pid.to_string();
        let offcpud = |flags: &[&str]| {
            let recorder = Recorder::start(&[&["-p", &pid], flags].concat());
            let spent = cpu_time(&recorder.process);
            Attached::Offcpud(recorder, spent)
        };
        match self {
            Self::None => Attached::None,
            Self::Offcpud => offcpud(flags),
            Self::Exact => offcpud(&[flags, &["--exact"]].concat()),
            Self::Offcputime => {
                let process = Process::spawn(Command::new("offcputime").args(["-p", &pid]));
                // It says nothing when it begins, but then it sleeps.
                let place = format!("/proc/{}/wchan", process.pid());
                wait_until("offcputime attaches", || {
                    assert!(!process.has_exited(), "offcputime failed");
                    fs::read_to_string(&place).unwrap().contains("nanosleep")
                });
                let spent = cpu_time(&process);
                Attached::Offcputime(process, spent)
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
        }
    }
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "no profiler",
            Self::Offcpud => "offcpud",
            Self::Exact => "offcpud --exact",
            Self::Offcputime => "offcputime",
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
