//! The journal's entries as postcard stores them. These types are the file format.
//!
//! None of them is a model type, so a change in the model fails to compile here instead of
//! changing the format. Fields and variants keep their order for good. Times are nanoseconds.

use crate::model::{self, Name, Pid, Tid, Timestamp};
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::time::{Duration, SystemTime};

/// Refers to an earlier definition: its position among those of its kind.
pub type Id = u32;

/// The kinds of entry. A reader skips those that it does not know.
pub mod kind {
    pub const NAME: u8 = 0;
    pub const SYMBOLS: u8 = 1;
    pub const MODULE: u8 = 2;
    pub const MAPPING: u8 = 3;
    pub const FRAME: u8 = 4;
    pub const STACK: u8 = 5;
    pub const THREAD: u8 = 6;
    pub const CGROUP: u8 = 7;
    pub const OBJECT: u8 = 8;
    pub const LISTENERS: u8 = 9;
    /// The kinds below this one are definitions.
    pub const DEFINITIONS: usize = 10;
    pub const HEADER: u8 = 32;
    pub const WAIT: u8 = 33;
    pub const LIFE: u8 = 34;
    pub const DRAIN: u8 = 35;
    /// Drops all definitions, so that ids begin at zero again.
    pub const FORGET: u8 = 36;
    pub const RUNNING: u8 = 37;
    /// Stored like a wait. It is the last piece of one that the next `DORMANT` adds.
    pub const DORMANT_WAIT: u8 = 38;
    /// The dormant waits of a period, as the gaps between the positions that have left the last list.
    pub const DORMANT: u8 = 39;
    pub const SURVEY: u8 = 40;
    pub const CENSUS: u8 = 41;
}

/// The optional fields of each kind of entry.
pub mod tag {
    use super::super::extras::Tag;
    use super::{Id, Primitive, Turn, WaitKind};

    /// Of a socket, where it is known.
    pub const OBJECT_TURN: Tag<Turn> = Tag::new(1);
    /// `Many` stands for the descriptors of an event loop.
    pub const OBJECT_EVENTS: Tag<()> = Tag::new(2);
    /// `Futex` stands for what a task waits on.
    pub const OBJECT_PRIMITIVE: Tag<Primitive> = Tag::new(8);

    /// A name. An interpreted frame without one is Python's.
    pub const FRAME_LANGUAGE: Tag<Id> = Tag::new(1);

    /// Only where [`super::implied_kind`] gives another.
    pub const WAIT_KIND: Tag<WaitKind> = Tag::new(1);
    /// Where there is more than the one `rival`.
    pub const WAIT_RIVALS: Tag<Vec<Id>> = Tag::new(2);
    /// Running, queueing and blocked.
    pub const WAIT_WAKER_TIME: Tag<[u64; 3]> = Tag::new(3);
}

/// The language of the interpreted frames that name none.
pub const FIRST_LANGUAGE: &str = "py";

/// What a wait's other fields say of its kind. That is all that the first release stored.
pub fn implied_kind(wait: &model::Wait) -> model::WaitKind {
    if wait.sampled || wait.count > 1 || wait.longest < wait.duration {
        model::WaitKind::Sum
    } else if wait.open || wait.longest > wait.duration {
        model::WaitKind::Piece(wait.id_by_its_fields())
    } else {
        model::WaitKind::Whole
    }
}

macro_rules! stored {
    ($($item:item)*) => { $(#[derive(Serialize, Deserialize)] $item)* };
}

/// An enum that lists the model's variants in the order in which they are stored.
macro_rules! mirror {
    ($($name:ident { $($variant:ident),* })*) => {$(
        stored! { pub enum $name { $($variant),* } }

        impl From<model::$name> for $name {
            fn from(value: model::$name) -> Self {
                match value { $(model::$name::$variant => Self::$variant),* }
            }
        }

        impl From<$name> for model::$name {
            fn from(value: $name) -> Self {
                match value { $($name::$variant => Self::$variant),* }
            }
        }
    )*};
}

mirror! {
    Ending { Complete, Truncated, Lost, Unsampled }
    State { Runnable, Interruptible, Uninterruptible, Stopped, Idle }
    Primitive { Mutex, Send, Receive }
    Interrupt { Timer, Disk, Network, Other }
    Turn {
        Unknown, Listening, NextRequest, RestOfRequest, Reply, Stream, Sending, Accepted, Connected
    }
}

/// The bits of [`Wait::flags`].
pub mod flag {
    pub const DIRECT: u8 = 1;
    pub const OPEN: u8 = 2;
    pub const SAMPLED: u8 = 4;
    pub const IOWAIT: u8 = 8;
    pub const THROTTLED: u8 = 16;
    /// `longest` equals `duration`, and is stored as zero.
    pub const WHOLE: u8 = 32;
}

stored! {
    pub struct Symbol { pub name: Id, pub file: Option<Id>, pub line: Option<u32> }
    pub struct Segment { pub file_offset: u64, pub file_size: u64, pub address: u64, pub flags: u32 }
    pub struct Module { pub path: Vec<u8>, pub build_id: Option<Vec<u8>>, pub segments: Vec<Segment> }
    pub struct Mapping { pub start: u64, pub end: u64, pub file_offset: u64, pub module: Id }
    pub struct Thread { pub pid: u32, pub tid: u32, pub comm: Id, pub process: Id }
    pub struct Cgroup { pub id: u64, pub path: Id }
    pub struct Stack { pub kernel: Vec<Id>, pub user: Vec<Id>, pub ending: Ending }
    pub struct Address { ip: IpAddr, port: u16, flow: u32, scope: u32 }

    pub struct Frame {
        /// From the mapping's start, where there is one.
        pub address: u64,
        pub mapping: Option<Id>,
        pub symbols: Id,
    }

    pub enum Object {
        Futex { address: u64, owner: Option<u32> },
        File { path: Id },
        Pipe { inode: u64 },
        Inet { local: Address, remote: Option<Address> },
        Unix { path: Option<Id> },
        OtherSocket { family: u16 },
        Many,
    }

    pub struct Wait {
        pub thread: Id,
        pub cgroup: Id,
        pub stack: Id,
        pub state: State,
        pub flags: u8,
        pub primitive: Option<Id>,
        pub object: Option<Id>,
        pub rival: Option<Id>,
        pub waker: Waker,
        pub cpu: u32,
        pub count: u64,
        /// From the time of the wait before it.
        pub time: i64,
        pub duration: u64,
        pub runqueue: u64,
        pub longest: u64,
    }

    pub enum WaitKind {
        Whole,
        /// `later` is how long after `longest` before its time the wait began.
        Piece { thread: u64, later: i64 },
        Sum,
        Share,
    }

    pub struct Running {
        pub thread: Id,
        pub cgroup: Id,
        pub stack: Id,
        pub cpu: u32,
        pub samples: u64,
        /// From the time of the running time before it.
        pub time: i64,
        pub duration: u64,
    }

    pub enum Waker {
        Unknown,
        Interrupt(Interrupt),
        Thread { thread: Id, stack: Id, meanwhile: Option<Meanwhile> },
    }

    pub struct Meanwhile { pub stack: Id, pub state: State, pub object: Option<Id>, pub overlap: u64 }

    /// A birth has a parent, an exit has none.
    pub struct Life { time: u64, pid: u32, tid: u32, parent: Option<(u32, u32)> }

    pub struct Header {
        hostname: String,
        kernel_release: String,
        arch: String,
        boot_id: String,
        cpus: u32,
        command_line: Vec<String>,
        start: u64,
        start_wall: u64,
        threshold: u64,
        kernel: Option<(u64, u64, Option<Vec<u8>>)>,
    }

    pub struct Drain {
        start: u64,
        end: u64,
        end_wall: u64,
        last: bool,
        /// In the order of `health_counters`. The list may grow.
        health: Vec<u64>,
        unattributed: u64,
        lengths: (Vec<u64>, u64),
        runqueue: (Vec<u64>, u64),
    }
}

/// A duration in nanoseconds, which hold 584 years.
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Nanoseconds since 1970.
pub fn wall_nanos(time: SystemTime) -> u64 {
    nanos(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn wall_time(nanos: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
}

impl WaitKind {
    pub fn of(wait: &model::Wait) -> Self {
        match wait.kind {
            model::WaitKind::Whole => Self::Whole,
            model::WaitKind::Piece(id) => {
                let later = id.since.0.wrapping_sub(wait.id_by_its_fields().since.0) as i64;
                Self::Piece { thread: id.thread.0, later }
            }
            model::WaitKind::Sum => Self::Sum,
            model::WaitKind::Share => Self::Share,
        }
    }

    pub fn in_model(self, wait: &model::Wait) -> model::WaitKind {
        match self {
            Self::Whole => model::WaitKind::Whole,
            Self::Piece { thread, later } => {
                let since = Timestamp(wait.id_by_its_fields().since.0.wrapping_add_signed(later));
                model::WaitKind::Piece(model::WaitId { thread: model::Serial(thread), since })
            }
            Self::Sum => model::WaitKind::Sum,
            Self::Share => model::WaitKind::Share,
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let (flow, scope) = match address {
            SocketAddr::V4(_) => (0, 0),
            SocketAddr::V6(v6) => (v6.flowinfo(), v6.scope_id()),
        };
        Self { ip: address.ip(), port: address.port(), flow, scope }
    }
}

impl From<Address> for SocketAddr {
    fn from(Address { ip, port, flow, scope }: Address) -> Self {
        match ip {
            IpAddr::V4(_) => Self::new(ip, port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, flow, scope).into(),
        }
    }
}

impl From<&model::Life> for Life {
    fn from(&model::Life { time, pid, tid, event }: &model::Life) -> Self {
        let parent = match event {
            model::LifeEvent::Born { parent_pid, parent_tid } => Some((parent_pid.0, parent_tid.0)),
            model::LifeEvent::Exited => None,
        };
        Self { time: time.0, pid: pid.0, tid: tid.0, parent }
    }
}

impl From<Life> for model::Life {
    fn from(Life { time, pid, tid, parent }: Life) -> Self {
        let event = parent.map_or(model::LifeEvent::Exited, |(pid, tid)| model::LifeEvent::Born {
            parent_pid: Pid(pid),
            parent_tid: Tid(tid),
        });
        Self { time: Timestamp(time), pid: Pid(pid), tid: Tid(tid), event }
    }
}

impl From<&model::Header> for Header {
    fn from(header: &model::Header) -> Self {
        Self {
            hostname: header.hostname.to_string(),
            kernel_release: header.kernel_release.to_string(),
            arch: header.arch.to_string(),
            boot_id: header.boot_id.to_string(),
            cpus: header.cpus,
            command_line: header.command_line.iter().map(Name::to_string).collect(),
            start: header.start.0,
            start_wall: wall_nanos(header.start_wall),
            threshold: nanos(header.threshold),
            kernel: (header.kernel.clone())
                .map(|kernel| (kernel.start, kernel.end, kernel.build_id.map(|id| id.0))),
        }
    }
}

impl From<Header> for model::Header {
    fn from(header: Header) -> Self {
        let name = |text: String| Name::from(text.as_str());
        Self {
            hostname: name(header.hostname),
            kernel_release: name(header.kernel_release),
            arch: name(header.arch),
            boot_id: name(header.boot_id),
            cpus: header.cpus,
            command_line: header.command_line.into_iter().map(name).collect(),
            start: Timestamp(header.start),
            start_wall: wall_time(header.start_wall),
            threshold: Duration::from_nanos(header.threshold),
            kernel: header.kernel.map(|(start, end, id)| model::KernelImage {
                start,
                end,
                build_id: id.map(model::BuildId),
            }),
        }
    }
}

/// How many the first release had. Zeros after those are left out.
const FIRST_COUNTERS: usize = 10;

fn health_counters(health: &mut model::Health) -> [&mut u64; 12] {
    let model::Health {
        captured,
        skipped,
        spilled,
        stack_copies,
        lost_records,
        missed_switches,
        anomalies,
        untracked_threads,
        unattributed: _,
        map_entries,
        map_capacity,
        skipped_hooks,
        captured_wakers,
    } = health;
    [
        captured,
        skipped,
        spilled,
        stack_copies,
        lost_records,
        missed_switches,
        anomalies,
        untracked_threads,
        map_entries,
        map_capacity,
        skipped_hooks,
        captured_wakers,
    ]
}

impl From<&model::Drain> for Drain {
    fn from(drain: &model::Drain) -> Self {
        let histogram = |from: &model::Histogram| (from.counts.clone(), nanos(from.sum));
        let mut health =
            health_counters(&mut drain.health.clone()).map(|counter| *counter).to_vec();
        while health.len() > FIRST_COUNTERS && health.pop_if(|counter| *counter == 0).is_some() {}
        Self {
            start: drain.start.0,
            end: drain.end.0,
            end_wall: wall_nanos(drain.end_wall),
            last: drain.last,
            health,
            unattributed: nanos(drain.health.unattributed),
            lengths: histogram(&drain.lengths),
            runqueue: histogram(&drain.runqueue),
        }
    }
}

impl From<Drain> for model::Drain {
    fn from(drain: Drain) -> Self {
        let histogram = |(counts, sum)| model::Histogram { counts, sum: Duration::from_nanos(sum) };
        let unattributed = Duration::from_nanos(drain.unattributed);
        let mut health = model::Health { unattributed, ..Default::default() };
        for (counter, value) in health_counters(&mut health).into_iter().zip(drain.health) {
            *counter = value;
        }
        Self {
            start: Timestamp(drain.start),
            end: Timestamp(drain.end),
            end_wall: wall_time(drain.end_wall),
            last: drain.last,
            health,
            lengths: histogram(drain.lengths),
            runqueue: histogram(drain.runqueue),
        }
    }
}
