//! Loads and attaches the BPF programs, and turns what they leave in buffers and maps into one
//! time-ordered stream of [`Event`]s. Nothing else knows libbpf.

mod buffers;
mod cgroups;
mod clock;
mod decode;
mod drain;
mod event;
mod load;
mod maps;
mod memory;
mod merge;
mod open_waits;
mod options;
mod outbox;
mod priority;
mod programs;
mod pump;
mod rules;
mod scripts;
mod shared;
mod sideband;
mod skeleton;
mod support;
mod targets;
mod watch;

pub use cgroups::Hierarchy;
pub use clock::now;
#[cfg(test)]
pub use event::Piece;
pub use event::{
    Account, Event, Ledger, Mapped, ObjectId, ObjectRef, OpenWait, RawWait, RawWaker, Serial, Span,
    StackId, StackIds, Sum, TaskEvent, UserStack, Walk, Who,
};
pub use memory::read_until_hole;
pub use options::{Hook, Options, Scope};
pub use priority::favour_this_thread;
pub use programs::AddressSpace;
pub use rules::{Generation, RuleSink};
pub use skeleton::MAX_FRAMES;
pub use support::Support;
pub use targets::is_alive;
pub use watch::Stopper;

use crate::model::{Pid, Timestamp};
use crate::symbols::Kernel;
use anyhow::Result;
use load::Loaded;
use std::process::Child;
use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

/// A running capture.
pub struct Capture {
    pub start: Timestamp,
    pub start_wall: SystemTime,
    /// Ends after the last drain.
    pub events: Receiver<Vec<Event>>,
    pub rules: Box<dyn RuleSink>,
    pub hierarchy: Hierarchy,
    pub hook: Hook,
    pub cpus: u32,
    pub child: Option<Child>,
    pub stopper: Stopper,
    pub thread: JoinHandle<Result<()>>,
}

impl Capture {
    /// Starts capturing, and then the scope's command. The kernel's symbols are asked for as late
    /// as can be, so that the caller can read them meanwhile.
    pub fn start<'k>(options: &Options, kernel: &dyn Fn() -> &'k Kernel) -> Result<Self> {
        // Every binary in use is held open. The command gets the limit that we were given.
        let descriptors = support::allow_descriptors();
        let targets = targets::Targets::find(&options.scope)?;
        let mut watch = watch::Watch::new(&targets, options.batched)?;
        let support = Support::probe();
        support.require()?;
        let loaded = Loaded::new(options, &targets, &support, kernel)?;
        let buffers = loaded.open_buffers(options.buffer_bytes)?;
        let rules = Box::new(rules::RuleTable::new(&loaded)?);

        let mut first = loaded.enrol()?;
        let (start, start_wall) = (clock::now(), SystemTime::now());
        loaded.control.start().set(start.0);
        let child = targets::spawn(&options.scope.command, descriptors)?;
        if let Some(child) = &child {
            watch.follow_command(Pid(child.id()))?;
            loaded.maps.add_target(&targets::process(Pid(child.id())))?;
            first.push(Event::Command(Pid(child.id())));
        }

        // Capabilities are per thread, so this precedes the first thread that lasts.
        if options.drop_admin {
            support::drop_admin()?;
        }
        let (outbox, events) = outbox::Outbox::new();
        let (hook, cpus, stopper) = (loaded.hook, loaded.cpus as u32, watch.stopper());
        let options = options.clone();
        let thread = thread::Builder::new().name("drain".into()).spawn(move || {
            favour_this_thread();
            let pump = pump::Pump::new(&loaded, buffers, outbox);
            pump.send_all(first)?;
            pump.run_during(options.batched, || {
                drain::Drainer::new(&loaded, &pump, &options, start).run(watch)
            })
        })?;
        let hierarchy = targets.hierarchy;
        Ok(Self { start, start_wall, events, rules, hierarchy, hook, cpus, child, stopper, thread })
    }
}
