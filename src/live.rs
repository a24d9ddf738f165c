//! A live recording: capture and resolve, joined into a stream of updates.

pub use crate::capture::{Hook, Options, Scope, Stopper, now};

use crate::capture::{Capture, favour_this_thread};
use crate::model::{Frame, Header, Name, Update};
use crate::resolve::{Assembler, Located, Locator};
use crate::symbols::{Kernel, Namer};
use anyhow::{Result, anyhow};
use std::process::Child;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use tokio::sync::mpsc;

/// How far naming may fall behind locating, which it does while it reads debug information.
const NAMING_BACKLOG: usize = 16384;
const BATCH: usize = 1024;
const UPDATE_BACKLOG: usize = 4096;

/// A running recording. It ends at the duration, when the targets are gone, or when told to.
pub struct Live {
    pub header: Header,
    /// Bounded; closes after the last drain. A slow reader costs stacks (`[lost]`), never memory.
    pub updates: mpsc::Receiver<Update>,
    /// The command, if the scope has one.
    pub child: Option<Child>,
    pub hook: Hook,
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

/// Passes items on at once, or if `batched`, many together and at the latest with a drain.
fn in_batches<T>(
    batched: bool,
    is_drain: fn(&T) -> bool,
    mut pass_on: impl FnMut(T),
) -> impl FnMut(T) {
    let mut batch = Vec::new();
    move |item| {
        let due = !batched || is_drain(&item) || batch.len() >= BATCH;
        batch.push(item);
        if due {
            batch.drain(..).for_each(&mut pass_on);
        }
    }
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
        let capture = thread::scope(|scope| {
            scope.spawn(load);
            Capture::start(options, &load)
        })?;
        let kernel = kernel.into_inner().ok_or_else(|| anyhow!("cannot read kernel symbols"))?;
        let header = header(&capture, options, &kernel);

        let Capture { events, rules, hierarchy, hook, child, stopper, thread, .. } = capture;
        let (to_naming, located) = sync_channel(NAMING_BACKLOG);
        let (to_reader, updates) = mpsc::channel(UPDATE_BACKLOG);
        // When a stage's reader has gone, it stops the capture, and the rest drains away.
        let (stop, batched) = (stopper.clone(), options.batched);
        let locate = spawn("locate", move || {
            favour_this_thread();
            let pass_on = |item| to_naming.send(item).unwrap_or_else(|_| stop.stop());
            let pass_on = in_batches(batched, Located::is_due, pass_on);
            let mut locator = Locator::new(rules, pass_on);
            events.into_iter().flatten().for_each(|event| locator.take(event));
        })?;
        let (stop, threshold) = (stopper.clone(), options.threshold);
        let namer = Namer::new(kernel, options.dwarf_bytes);
        let late_frames = Arc::new(OnceLock::new());
        let late = late_frames.clone();
        let assemble = spawn("assemble", move || {
            let emit = |update| to_reader.blocking_send(update).unwrap_or_else(|_| stop.stop());
            let emit = in_batches(batched, |update| matches!(update, Update::Drain(_)), emit);
            let mut assembler = Assembler::new(namer, hierarchy, threshold, emit);
            located.into_iter().for_each(|item| assembler.take(item));
            late.get_or_init(|| assembler.into_late_frames());
        })?;
        Ok(Self {
            header,
            updates,
            child,
            hook,
            late_frames,
            stopper,
            threads: [assemble, locate, thread],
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
