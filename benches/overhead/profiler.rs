//! The profilers under comparison, behind one way to attach and stop them.

use crate::placement;
use crate::support::daemon::{Daemon, Home};
use crate::support::offcpud::Recorder;
use crate::support::process::{Process, stdout_of};
use crate::support::{bpf, scratch, wait_until};
use libbpf_rs::{Link, Object, Program};
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{env, fmt, fs};
use tempfile::TempDir;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Profiler {
    #[value(skip)]
    None,
    /// Programs that do nothing, at the switch and the waking
    Empty,
    /// The same at the switch alone
    EmptySwitch,
    /// The same at the late hook too, from Linux 6.16
    EmptyLate,
    Offcpud,
    /// `offcpud serve`, where the others record
    Daemon,
    NoWakers,
    NoSampler,
    /// With stacks always taken at the kprobe
    Kprobe,
    Exact,
    ExactNoWakers,
    Offcputime,
    /// Left out unless PERF names a perf that can record --off-cpu
    Perf,
}

/// A profiler at work, and the CPU time that it took to get there.
pub enum Attached {
    None,
    Empty(Empty),
    Offcpud(Recorder, Duration),
    Daemon(Daemon, Duration, Home),
    Offcputime(Process, Duration),
    Perf(Process, Duration, TempDir),
}

/// Programs that do nothing, at some of the scheduler's hooks.
pub struct Empty {
    object: Object,
    hooks: &'static [&'static str],
    links: Vec<Link>,
}

impl Empty {
    pub fn at(hooks: &'static [&'static str]) -> Self {
        let mut empty = Self { object: bpf::load("empty"), hooks, links: Vec::new() };
        empty.set_attached(true);
        empty
    }

    pub fn set_attached(&mut self, attached: bool) {
        let wanted = |name: &OsStr| attached && self.hooks.iter().any(|&hook| name == hook);
        let programs = self.object.progs_mut().filter(|it| wanted(it.name()));
        self.links = programs.map(|program| program.attach().unwrap()).collect();
    }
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

    /// What its output has if it has seen the waits of a ping-pong.
    pub fn proof(self) -> Option<&'static str> {
        match self {
            Self::None | Self::Empty | Self::EmptySwitch | Self::EmptyLate => None,
            Self::Perf => Some("offcpu-time"),
            _ => Some("pipe_read"),
        }
    }

    pub fn attach(self, pids: &[u32], flags: &[&str]) -> Attached {
        let pid = pids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        self.attach_with(&[&["-p", &pid], flags].concat(), None)
    }

    /// The first two flags name the target, and only `record` takes the others. The library is
    /// preloaded into offcpud.
    pub fn attach_with(self, flags: &[&str], library: Option<&Path>) -> Attached {
        let _filler = (self != Self::None).then(placement::shift);
        let preload = library.map(|library| ("LD_PRELOAD", library));
        let offcpud = |more: &[&str]| {
            let recorder = Recorder::launch(|mut record| {
                record.args(flags).args(more).envs(preload);
                record
            });
            let spent = cpu_time(&recorder.process);
            Attached::Offcpud(recorder, spent)
        };
        match self {
            Self::None => Attached::None,
            Self::Empty | Self::EmptySwitch | Self::EmptyLate => {
                let count = 2 + usize::from(self == Self::EmptyLate)
                    - usize::from(self == Self::EmptySwitch);
                Attached::Empty(Empty::at(&["on_switch", "on_waking", "on_sched_exit"][..count]))
            }
            Self::Offcpud => offcpud(&[]),
            Self::Daemon => {
                let home = Home::new("");
                let daemon = Daemon::start(home.command(&flags[..2]).envs(preload));
                let spent = cpu_time(&daemon.process);
                Attached::Daemon(daemon, spent, home)
            }
            Self::NoWakers => offcpud(&["--no-wakers"]),
            Self::NoSampler => offcpud(&["--cpu-hz", "0"]),
            Self::Kprobe => offcpud(&["--hook", "kprobe"]),
            Self::Exact => offcpud(&["--exact"]),
            Self::ExactNoWakers => offcpud(&["--exact", "--no-wakers"]),
            Self::Offcputime => {
                let (process, spent) =
                    start_peer(Command::new("offcputime").args(&flags[..2]), "nanosleep");
                Attached::Offcputime(process, spent)
            }
            Self::Perf => {
                let directory = scratch();
                // The dummy event keeps it from sampling the CPU as well.
                let own = ["record", "--off-cpu", "-edummy", "-gB", "-operf.data"];
                let flags = [&own, &flags[..2]].concat();
                let (process, spent) = start_peer(&mut perf(&directory, &flags), "poll");
                Attached::Perf(process, spent, directory)
            }
        }
    }
}

impl Attached {
    fn process(&self) -> Option<&Process> {
        match self {
            Self::None | Self::Empty(_) => None,
            Self::Offcpud(recorder, _) => Some(&recorder.process),
            Self::Daemon(daemon, ..) => Some(&daemon.process),
            Self::Offcputime(process, _) | Self::Perf(process, ..) => Some(process),
        }
    }

    /// That of offcpud.
    pub fn process_mut(&mut self) -> Option<&mut Process> {
        match self {
            Self::Offcpud(recorder, _) => Some(&mut recorder.process),
            Self::Daemon(daemon, ..) => Some(&mut daemon.process),
            _ => None,
        }
    }

    pub fn cpu_time(&self) -> Duration {
        self.process().map(cpu_time).unwrap_or_default()
    }

    /// What the kernel says of each descriptor of the process that holds the programs.
    fn descriptors(&self) -> Vec<String> {
        let holder = self.process().map_or(std::process::id(), Process::pid);
        let entries = fs::read_dir(format!("/proc/{holder}/fdinfo")).unwrap().flatten();
        entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect()
    }

    /// The time that the kernel has counted for its BPF programs.
    pub fn run_time(&self) -> Duration {
        let time = |id| bpf::field_of::<u64>(&Program::fd_from_id(id).ok()?, "run_time_ns");
        let id = |information: &String| bpf::field(information, "prog_id");
        let ids: BTreeSet<u32> = self.descriptors().iter().filter_map(id).collect();
        Duration::from_nanos(ids.into_iter().filter_map(time).sum())
    }

    pub fn stop(self) -> Outcome {
        let interrupt = |process: &Process| {
            process.signal(Signal::INT);
            wait_until("the profiler exits", || process.has_exited());
            cpu_time(process)
        };
        match self {
            Self::None => Outcome::default(),
            Self::Empty(empty) => {
                drop(empty);
                Outcome::default()
            }
            Self::Offcpud(recorder, before) => Outcome {
                cpu: interrupt(&recorder.process) - before,
                output: recorder.finish().report(&["--format", "folded"]),
            },
            Self::Daemon(daemon, before, _home) => {
                let cpu = cpu_time(&daemon.process) - before;
                let output = daemon.http.get("/profile?since=1m&format=folded").bytes();
                daemon.stop();
                Outcome { cpu, output: String::from_utf8_lossy(&output).into_owned() }
            }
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
            Self::Daemon => "offcpud serve",
            Self::Empty => "two empty programs",
            Self::EmptySwitch => "one empty program",
            Self::EmptyLate => "three empty programs",
            Self::NoWakers => "--no-wakers",
            Self::NoSampler => "--cpu-hz 0",
            Self::Kprobe => "--hook kprobe",
            Self::Exact => "--exact",
            Self::ExactNoWakers => "--exact --no-wakers",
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
