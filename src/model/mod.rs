//! Plain data that every other module speaks. It imports none of them.
//!
//! A recording, live or from a file, is a [`Header`] and then a stream of [`Update`]s.

mod census;
mod dormant;
mod ids;
mod likeness;
mod name;
mod open_waits;
pub mod period;
mod running;
mod socket;
mod stack;
mod stand_in;
mod stream;
mod survey;
mod wait;

pub use census::{Census, Crowd, TaskState};
pub use dormant::{Changes, Dormant};
pub use ids::{CgroupId, Pid, Serial, Tid, Timestamp};
pub use likeness::{Blocking, ByAddress, Likeness, Numbering, Queueing, Standing};
pub use name::Name;
pub use open_waits::OpenWaits;
pub use running::Running;
pub use socket::{Peer, Turn};
pub use stack::{BuildId, Ending, Frame, Language, Mapping, Module, Segment, Stack, Symbol};
pub use stand_in::OTHERS;
pub use stream::{Drain, Header, Health, Histogram, KernelImage, Life, LifeEvent, Update};
pub use survey::{Endpoint, Limit, Listener, Resource, Sight, Sighting, Survey, Title};
pub use wait::{
    Cgroup, Delivery, Interrupt, Meanwhile, Object, Primitive, State, Thread, ThreadWaker, Wait,
    WaitId, WaitKind, Waker, WakerTime,
};
