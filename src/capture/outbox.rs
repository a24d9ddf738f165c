//! Hands events to the reader in batches, since waking it costs more than most events do.

use super::event::Event;
use anyhow::{Result, anyhow};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// How many batches may wait for the reader. Beyond that, events wait in the kernel's buffers.
const BACKLOG: usize = 128;
/// A batch goes out at this weight. A user stack weighs more, since it may hold a stack copy.
const BATCH_WEIGHT: usize = 256;
const STACK_WEIGHT: usize = 32;

pub struct Outbox {
    sender: SyncSender<Vec<Event>>,
    /// Held while a batch is sent, so that batches keep their order.
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    events: Vec<Event>,
    weight: usize,
}

impl Outbox {
    pub fn new() -> (Self, Receiver<Vec<Event>>) {
        let (sender, receiver) = sync_channel(BACKLOG);
        (Self { sender, batch: Mutex::default() }, receiver)
    }

    /// The event goes out with the next drain or flush, at the latest.
    pub fn put(&self, event: Event) -> Result<()> {
        let mut batch = self.lock();
        batch.weight += match event {
            Event::Drain(_) => BATCH_WEIGHT,
            Event::UserStack(_) => STACK_WEIGHT,
            _ => 1,
        };
        batch.events.push(event);
        if batch.weight >= BATCH_WEIGHT { self.send(&mut batch) } else { Ok(()) }
    }

    pub fn flush(&self) -> Result<()> {
        let mut batch = self.lock();
        if batch.events.is_empty() { Ok(()) } else { self.send(&mut batch) }
    }

    fn send(&self, batch: &mut Batch) -> Result<()> {
        let Batch { events, .. } = std::mem::take(batch);
        self.sender.send(events).map_err(|_| anyhow!("the recording's reader has gone"))
    }

    fn lock(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Pid;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_flush_leaves_all_events_sent_in_order_and_in_bounded_batches(
            runs in prop::collection::vec(0u32..700, 0..8),
        ) {
            let ((outbox, batches), mut put, mut got) = (Outbox::new(), 0, 0);
            for run in runs {
                (put..put + run).try_for_each(|n| outbox.put(Event::Command(Pid(n)))).unwrap();
                put += run;
                outbox.flush().unwrap();
                for batch in batches.try_iter() {
                    prop_assert!((1..=BATCH_WEIGHT).contains(&batch.len()));
                    for event in batch {
                        prop_assert!(matches!(event, Event::Command(Pid(n)) if n == got));
                        got += 1;
                    }
                }
                prop_assert_eq!(got, put);
            }
        }
    }
}
