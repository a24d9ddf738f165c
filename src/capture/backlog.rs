//! A channel that is bounded by the weight of what it holds, however that is split into batches.

use std::sync::mpsc;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

struct Load {
    limit: usize,
    weight: Mutex<usize>,
    has_room: Condvar,
}

/// Weighs on the load until it is dropped: by the reader, or with the channel when that has gone.
struct Share(Arc<Load>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        let Self(load, share) = self;
        let mut weight = load.weight.lock().unwrap_or_else(PoisonError::into_inner);
        if *weight >= load.limit {
            load.has_room.notify_all();
        }
        *weight -= *share;
    }
}

pub struct Sender<T>(mpsc::Sender<(T, Share)>, Arc<Load>);

pub struct Receiver<T>(mpsc::Receiver<(T, Share)>);

pub fn channel<T>(limit: usize) -> (Sender<T>, Receiver<T>) {
    let (sender, receiver) = mpsc::channel();
    let load = Load { limit, weight: Mutex::new(0), has_room: Condvar::new() };
    (Sender(sender, Arc::new(load)), Receiver(receiver))
}

impl<T> Sender<T> {
    /// Waits until less than the limit is queued. False if the reader has gone.
    pub fn send(&self, batch: T, share: usize) -> bool {
        let Self(sender, load) = self;
        let weight = load.weight.lock().unwrap_or_else(PoisonError::into_inner);
        let room = load.has_room.wait_while(weight, |weight| *weight >= load.limit);
        *room.unwrap_or_else(PoisonError::into_inner) += share;
        sender.send((batch, Share(load.clone(), share))).is_ok()
    }
}

impl<T> Iterator for Receiver<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.recv().ok().map(|(batch, _)| batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    use std::thread;

    #[test]
    fn light_batches_fill_it_to_its_limit_and_a_reader_that_goes_frees_the_sender() {
        let (sender, receiver) = channel(1000);
        assert!((0..1000).all(|batch| sender.send(batch, 1)));
        let blocked = thread::spawn(move || sender.send(1000, 1));
        thread::sleep(std::time::Duration::from_millis(50));
        assert!(!blocked.is_finished());
        drop(receiver);
        assert!(!blocked.join().unwrap());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn batches_arrive_in_order_and_the_sender_is_never_further_ahead_than_the_limit(
            weights in prop::collection::vec(1..50usize, 0..100),
            limit in 1..200usize,
        ) {
            let ((sender, receiver), sent) = (channel(limit), &AtomicUsize::new(0));
            let (mut arrived, mut lead) = (Vec::new(), 0);
            thread::scope(|scope| {
                let weights = &weights;
                scope.spawn(move || {
                    for &weight in weights {
                        sender.send(weight, weight);
                        sent.fetch_add(weight, SeqCst);
                    }
                });
                for weight in receiver {
                    arrived.push(weight);
                    thread::yield_now();
                    lead = lead.max(sent.load(SeqCst).saturating_sub(arrived.iter().sum()));
                }
            });
            prop_assert!(lead < limit + 50, "{lead}");
            prop_assert_eq!(arrived, weights);
        }
    }
}
