//! A bound on the connections that wait for their clients, which never shuts a new one out.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};
use tokio::sync::oneshot;

/// When it is full, whoever has been there for longest has to leave.
pub struct Room {
    places: usize,
    occupants: Mutex<VecDeque<oneshot::Sender<()>>>,
}

impl Room {
    pub fn new(places: usize) -> Self {
        Self { places, occupants: Mutex::default() }
    }

    /// Takes a place until it is dropped, and returns if another needs that place.
    pub async fn stay(&self) {
        let (occupant, pushed_out) = oneshot::channel();
        self.admit(occupant);
        let _ = pushed_out.await;
    }

    fn admit(&self, occupant: oneshot::Sender<()>) {
        let mut occupants = self.occupants.lock().unwrap_or_else(PoisonError::into_inner);
        occupants.retain(|occupant| !occupant.is_closed());
        if occupants.len() >= self.places {
            occupants.pop_front();
        }
        occupants.push_back(occupant);
    }
}
