//! The thread that keeps the summaries of history up to date.

use super::{Daemon, process};
use crate::history::summary::Maker;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_secs(10);

/// It ends with the process, since a summary that is cut short is never read.
pub fn start(daemon: Arc<Daemon>) -> std::io::Result<()> {
    thread::Builder::new().name("summaries".into()).spawn(move || keep_up(&daemon)).map(drop)
}

fn keep_up(daemon: &Daemon) {
    let directory = &daemon.initial.config.state_dir;
    let (mut maker, mut seen) = (Maker::new(directory), None);
    loop {
        // That changes when a segment is begun, closed or deleted.
        let changed = directory.metadata().and_then(|it| it.modified()).ok();
        if std::mem::replace(&mut seen, changed) != changed {
            let mut rested = Instant::now();
            maker.catch_up(&daemon.settings().rules.clone(), |size| {
                daemon.summaries_size.store(size, Relaxed);
                // A backlog takes half a CPU at most.
                thread::sleep(rested.elapsed());
                rested = Instant::now();
            });
            process::trim_heaps();
        }
        thread::sleep(LOOK_EVERY);
    }
}
