//! Loads and attaches the BPF programs, and turns what they leave in buffers and maps into one
//! time-ordered stream of [`Event`]s. It talks to the kernel alone, and nothing else knows libbpf.

mod backlog;
mod buffers;
mod cgroups;
mod clock;
mod code_sizes;
mod constants;
mod decode;
mod drain;
mod event;
mod feedback;
mod late_hook;
mod load;
mod look_times;
mod lookup;
mod maps;
mod merge;
mod options;
mod perf_events;
mod priority;
mod programs;
mod pump;
mod rhythm;
mod sampler;
mod sequencer;
mod shared;
mod sideband;
mod sightings;
mod simplify;
mod skeleton;
mod support;
mod survey;
mod tables;
mod targets;
mod thread_list;
mod verifier;
mod walkers;
mod watch;

pub use cgroups::{Hierarchy, mounted as mounted_hierarchies};
pub use clock::{now, of_this_thread as cpu_time_of_this_thread};
pub use event::*;
pub use feedback::*;
pub use options::{Hook, Options, Pace, Scope};
pub use priority::{favour_this_thread, reserve_heaps};
pub use skeleton::MAX_FRAMES;
pub use support::Support;
pub use targets::is_alive;
pub use watch::Stopper;

use crate::model::{Pid, Timestamp};
use crate::symbols::Kernel;
use anyhow::Result;
use load::Loaded;
use std::process::Child;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

/// What a capture yields, and the way back to the kernel.
pub struct Stream {
    /// The threads that were there before the start.
    pub first: Vec<Event>,
    /// What follows them. It ends after the last drain.
    pub events: backlog::Receiver<Vec<Event>>,
    pub feedback: Feedback,
    /// Whether a walker has been loaded for any of them.
    pub has_runtimes: bool,
    pub stopper: Stopper,
}

/// A running capture.
pub struct Capture {
    pub start: Timestamp,
    pub start_wall: SystemTime,
    pub hierarchy: Hierarchy,
    /// Where stacks are taken: at the first, or in a storm of switches at the second.
    pub hooks: Vec<Hook>,
    /// The runtimes whose walkers were loaded before the start.
    pub walkers: Vec<&'static str>,
    pub cpus: u32,
    pub child: Option<Child>,
    pub stopper: Stopper,
    pub thread: JoinHandle<Result<()>>,
}

impl Capture {
    /// Starts capturing, and then the scope's command. The kernel's symbols are asked for as late
    /// as can be, so that the caller can read them meanwhile. `read` is given the stream, and the
    /// recording begins when it returns.
    pub fn start<'k, Reader>(
        options: &Options,
        kernel: &dyn Fn() -> &'k Kernel,
        inspector: Box<dyn Inspector>,
        read: impl FnOnce(Stream) -> Result<Reader>,
    ) -> Result<(Self, Reader)> {
        // Every binary in use is held open. The command gets the limit that we were given.
        let descriptors = support::allow_descriptors();
        let targets = targets::Targets::find(&options.scope)?;
        let mut watch = watch::Watch::new(&targets, options.pace)?;
        let support = Support::probe();
        support.require()?;
        let (loaded, late_hook) = Loaded::new(options, &targets, &support, kernel)?;
        let mut sampler = sampler::Sampler::start(&loaded, options.cpu_hz)?;
        let buffers = loaded.open_buffers(options.buffer_bytes, options.pace)?;
        let feedback = tables::feedback(&loaded)?;

        // What a target forks before the first pass reaches it is there for the second.
        let processes = loaded.enrol()?.into_iter().filter_map(|event| match event {
            Event::Task { pid, tid, .. } if pid.0 == tid.0 => Some(pid),
            _ => None,
        });
        let program = options.scope.command.first().map(|program| &**program);
        let walkers = match options.all_walkers {
            true => loaded.walkers.load_now(crate::runtime::ALL),
            false => loaded.walkers.load_now(&inspector.forecast(processes.collect(), program)),
        };
        let first = loaded.enrol()?;
        // Capabilities are per thread, so this precedes the first thread that lasts.
        if options.drop_admin {
            support::drop_admin()?;
        }
        let ((sender, events), stopper) = (pump::channel(), watch.stopper());
        let has_runtimes = !walkers.is_empty();
        let reader =
            read(Stream { first, events, feedback, has_runtimes, stopper: stopper.clone() })?;

        let (start, start_wall) = (clock::now(), SystemTime::now());
        loaded.control.charged_before().set(start.0);
        loaded.control.start().set(start.0);
        let child = targets::spawn(&options.scope.command, descriptors)?;
        let command = child.as_ref().map(|child| Pid(child.id()));
        if let Some(pid) = command {
            watch.follow_command(pid)?;
            loaded.maps.add_target(&targets::process(pid))?;
        }
        let (hooks, cpus) = (late_hook.hooks(), loaded.cpus as u32);
        let (options, hierarchy) = (options.clone(), targets.hierarchy);
        let thread = thread::Builder::new().name("drain".into()).spawn(move || {
            favour_this_thread();
            let pump = pump::Pump::new(&loaded, buffers, sender);
            pump.send_all(command.map(Event::Command))?;
            sampler.put_clocks_on_trial(&loaded);
            let upkeep = drain::Upkeep::new(late_hook, sampler);
            let drainer = drain::Drainer::new(&loaded, &pump, &options, inspector, start);
            pump.run_during(options.pace, || drainer.run(watch, upkeep))
        })?;
        let capture =
            Self { start, start_wall, hierarchy, hooks, walkers, cpus, child, stopper, thread };
        Ok((capture, reader))
    }
}
