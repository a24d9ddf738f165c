//! Writes lines on a thread of its own, so that a slow reader holds nothing else up.

use crate::render::trace::{Layout, Line};
use crate::render::units::{counted, duration};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::time::Duration;
use tokio::sync::oneshot;

/// How many lines may wait for the reader.
const BACKLOG: usize = 4096;
/// How often a printer without lines looks whether its reader has gone.
const IDLE_CHECK: Duration = Duration::from_millis(200);

/// Waits that were not printed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Dropped {
    count: u64,
    length: Duration,
}

impl Dropped {
    /// Says on standard error how many they were, if any.
    pub fn report(self) {
        if self.count > 0 {
            let (waits, length) = (counted(self.count, "wait"), duration(self.length));
            tracing::warn!("dropped {waits} ({length}): the output was not read fast enough");
        }
    }
}

/// The sending end of a bounded queue, which counts what does not fit.
pub struct Printer {
    /// Each line comes with what was dropped just before it.
    queue: SyncSender<(Dropped, Line)>,
    dropped: Dropped,
}

impl Printer {
    /// Starts the thread. The receiver yields when it ends, which a closed pipe makes it do.
    pub fn start(layout: Layout) -> io::Result<(Self, oneshot::Receiver<io::Result<()>>)> {
        let (printer, lines) = Self::with_backlog(BACKLOG);
        let (done, ended) = oneshot::channel();
        std::thread::Builder::new().name("print".into()).spawn(move || {
            let _ = done.send(match print(&lines, layout) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
                outcome => outcome,
            });
        })?;
        Ok((printer, ended))
    }

    fn with_backlog(backlog: usize) -> (Self, Receiver<(Dropped, Line)>) {
        let (queue, lines) = sync_channel(backlog);
        (Self { queue, dropped: Dropped::default() }, lines)
    }

    /// Queues a line or drops it. Never blocks.
    pub fn send(&mut self, line: Line) {
        match self.queue.try_send((self.dropped, line)) {
            Err(TrySendError::Full((_, line))) => {
                self.dropped.count += line.count;
                self.dropped.length += line.length;
            }
            Ok(()) | Err(TrySendError::Disconnected(_)) => self.dropped = Dropped::default(),
        }
    }

    /// Lets the thread end after the queued lines. Returns what was dropped since the last.
    pub fn close(self) -> Dropped {
        self.dropped
    }
}

fn print(lines: &Receiver<(Dropped, Line)>, layout: Layout) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout());
    layout.header(&mut out)?;
    loop {
        out.flush()?;
        let first = match lines.recv_timeout(IDLE_CHECK) {
            Ok(first) => first,
            Err(RecvTimeoutError::Timeout) if !reader_has_gone() => continue,
            Err(_) => return Ok(()),
        };
        for (dropped, line) in std::iter::once(first).chain(lines.try_iter()) {
            if dropped.count > 0 {
                out.flush()?;
                dropped.report();
            }
            layout.write(&line, &mut out)?;
        }
    }
}

fn reader_has_gone() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Classifier;
    use crate::analysis::samples::{stack, thread, wait};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn each_wait_is_printed_in_order_or_counted_where_it_was_dropped(
            reads in prop::collection::vec(0..3_usize, 0..60), backlog in 1..5_usize,
        ) {
            let wait = wait(&thread(1, "a"), &stack("", "main"), 1);
            let class = Classifier::default().classify(&wait);
            let (mut printer, lines) = Printer::with_backlog(backlog);
            let mut printed = Vec::new();
            for (number, &read) in reads.iter().enumerate() {
                let (end, length) = (std::time::UNIX_EPOCH, Duration::from_secs(number as u64));
                printer.send(Line { wait: wait.clone(), class: class.clone(), end, count: 1, length, cut: false });
                printed.extend(lines.try_iter().take(read / 2));
            }
            let last = printer.close();
            printed.extend(lines);
            let mut next = 0;
            for (dropped, line) in printed {
                prop_assert_eq!(line.length.as_secs(), next + dropped.count);
                next += dropped.count + 1;
            }
            prop_assert_eq!(next + last.count, reads.len() as u64);
        }
    }
}
