//! Plain data that every other module speaks. It imports none of them.
//!
//! A recording, live or from a file, is a [`Header`] and then a stream of [`Update`]s.

mod ids;
mod name;
mod stack;
mod stream;
mod wait;

pub use ids::{CgroupId, Pid, Tid, Timestamp};
pub use name::Name;
pub use stack::{BuildId, Ending, Frame, Mapping, Module, Segment, Stack, Symbol};
pub use stream::{Drain, Header, Health, Histogram, KernelImage, Life, LifeEvent, Update};
pub use wait::{
    Cgroup, Delivery, Interrupt, Meanwhile, Object, Peer, State, Thread, ThreadWaker, Wait, Waker,
};
