//! A live recording: capture and resolve, joined into a stream of updates.

pub use crate::capture::{Hook, Options, Pace, Scope, Stopper, now};

use crate::batch::{self, Batcher};
use crate::capture::{Capture, Event, favour_this_thread};
use crate::model::{Frame, Header, Name, Update};
use crate::resolve::{Accountant, Finished, StackFinisher};
use crate::symbols::{Kernel, Namer};
use crate::target::{KnownInterpreters, Sleepers};
use crate::tasks::Sampler;
use anyhow::{Result, anyhow};
use std::cell::RefCell;
use std::process::Child;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use tokio::sync::mpsc;

/// By how many batches naming may fall behind, which it does while it reads debug information.
const NAMING_BACKLOG: usize = 1024;
const UPDATE_BACKLOG: usize = 4096;

/// A running recording. It ends at the duration, when the targets are gone, or when told to.
pub struct Live {
    pub header: Header,
    /// Bounded; closes after the last drain. A slow reader costs stacks (`[lost]`), never memory.
    pub updates: mpsc::Receiver<Update>,
    /// The command, if the scope has one.
    pub child: Option<Child>,
    /// Where stacks are taken: at the first, or in a storm of switches at the second.
    pub hooks: Vec<Hook>,
    /// The runtimes whose walkers were loaded before the start.
    pub walkers: Vec<&'static str>,
    /// The frames whose names came after their waits. Set once `finish` has returned.
    pub late_frames: Arc<OnceLock<Vec<Arc<Frame>>>>,
    pub stopper: Stopper,
    threads: [JoinHandle<Result<()>>; 3],
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<Result<()>>> {
    Ok(thread::Builder::new().name(name.into()).spawn(|| {
        work();
        Ok(())
    })?)
}

fn header(capture: &Capture, options: &Options, kernel: &Kernel) -> Header {
    let system = rustix::system::uname();
    let boot_id = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Header {
        hostname: Name::from_bytes(system.nodename().to_bytes()),
        kernel_release: Name::from_bytes(system.release().to_bytes()),
        arch: Name::from_bytes(system.machine().to_bytes()),
        boot_id: Name::from_bytes(boot_id.trim_ascii()),
        cpus: capture.cpus,
        command_line: std::env::args_os().map(|a| Name::from_bytes(a.as_encoded_bytes())).collect(),
        start: capture.start,
        start_wall: capture.start_wall,
        threshold: options.threshold,
        kernel: kernel.image(),
    }
}

impl Live {
    /// Checks the scope, loads and attaches, and starts the command. No privilege to open perf
    /// events is needed once it returns, unless a CPU comes online. It needs no runtime.
    pub fn start(options: &Options) -> Result<Self> {
        let kernel = OnceLock::new();
        let load = || &**kernel.get_or_init(|| Arc::new(Kernel::load()));
        let interpreters = KnownInterpreters::default();
        let capture = thread::scope(|scope| {
            scope.spawn(load);
            Capture::start(options, &load, Box::new(Sleepers::new(interpreters.clone())))
        })?;
        let kernel = kernel.into_inner().ok_or_else(|| anyhow!("cannot read kernel symbols"))?;
        let header = header(&capture, options, &kernel);

        let Capture { events, feedback, hierarchy, hooks, walkers, child, stopper, thread, .. } =
            capture;
        let (to_naming, finished) = sync_channel(NAMING_BACKLOG);
        let (to_reader, updates) = mpsc::channel(UPDATE_BACKLOG);
        // When a stage's reader has gone, it stops the capture, and the rest drains away.
        let (stop, batched) = (stopper.clone(), options.pace != Pace::Prompt);
        let (mut sampler, mut signer) = Sampler::new(options, header.start);
        let finishing = spawn("stacks", move || {
            favour_this_thread();
            let batcher = RefCell::new(Batcher::new(|items| {
                to_naming.send(items).unwrap_or_else(|_| stop.stop());
            }));
            let mut finisher = StackFinisher::new(feedback, interpreters, |item: Finished| {
                match &item {
                    Finished::Host(host) => return sampler.watch(host),
                    Finished::Event(Event::Drain(drain)) => sampler.close_period(drain.end),
                    _ => {}
                }
                let weight = if item.is_due() { batch::FULL } else { 1 };
                batcher.borrow_mut().put(item, weight);
            });
            for events in events {
                events.into_iter().for_each(|event| finisher.take(event));
                if !batched {
                    batcher.borrow_mut().flush();
                }
            }
        })?;
        let (stop, own_options) = (stopper.clone(), options.clone());
        let namer = Namer::new(kernel, options.dwarf_bytes);
        let late_frames = Arc::new(OnceLock::new());
        let late = late_frames.clone();
        let accounting = spawn("accounts", move || {
            let mut batcher = Batcher::new(|updates: Vec<Update>| {
                if updates.into_iter().any(|update| to_reader.blocking_send(update).is_err()) {
                    stop.stop();
                }
            });
            let mut accountant = Accountant::new(namer, hierarchy, &own_options, |update| {
                let is_due = !batched || matches!(update, Update::Drain(_));
                signer.before(&update).into_iter().for_each(|census| batcher.put(census, 1));
                batcher.put(update, if is_due { batch::FULL } else { 1 });
            });
            finished.into_iter().flatten().for_each(|item| accountant.take(item));
            late.get_or_init(|| accountant.into_late_frames());
        })?;
        Ok(Self {
            header,
            updates,
            child,
            hooks,
            walkers,
            late_frames,
            stopper,
            threads: [accounting, finishing, thread],
        })
    }

    /// Asks for the last drain. Read `updates` to its end afterwards.
    pub fn stop(&self) {
        self.stopper.stop();
    }

    /// Stops, waits for the recording's threads, and says whether they failed.
    pub fn finish(self) -> Result<()> {
        self.stop();
        drop(self.updates);
        self.threads.into_iter().try_for_each(|thread| {
            thread.join().map_err(|_| anyhow!("a thread of the recording failed, as told above"))?
        })
    }
}
