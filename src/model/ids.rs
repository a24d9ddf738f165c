//! Identities and instants. Process and thread ids are those of the recorder's PID namespace.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A process: the kernel's tgid. Zero if the recorder's namespace cannot see it.
    Pid(u32)
}
number! {
    /// A thread: the kernel's pid. Zero if the recorder's namespace cannot see it.
    Tid(u32)
}
number! {
    /// Tells a thread from every other of its boot, whatever becomes of its ids.
    Serial(u64)
}
number! {
    /// A cgroup: the inode number of its directory.
    CgroupId(u64)
}
number! {
    /// Nanoseconds on CLOCK_MONOTONIC.
    Timestamp(u64)
}

impl Timestamp {
    /// The time from `earlier` to this instant, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}
