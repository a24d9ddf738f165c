//! What is seen beside the waits: who is kept waiting, who holds file locks, and limits.

use super::{Name, Pid, Tid};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// The evidence of one period.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Survey {
    /// The time that the looks at descriptors stand for. Zero if there was none.
    pub span: Duration,
    pub looks: u32,
    /// In order. They rarely change, so a file stores each list once.
    pub listeners: Arc<[Listener]>,
    pub sightings: Vec<Sighting>,
    /// For each service that had clients waiting, during how much of the span it had any.
    pub backlogs: Vec<(Endpoint, Duration)>,
    /// Sightings and listeners beyond the limit on their number.
    pub omitted: u64,
    pub limits: Vec<Limit>,
    pub titles: Vec<Title>,
    /// Threads, and the processes that they started and that are alive.
    pub children: Vec<(Tid, Pid)>,
}

/// Where a connection leads, or a locked file. A pipe without a name is `pipe:[INODE]`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Endpoint {
    /// `network` tells network namespaces apart.
    Inet {
        address: SocketAddr,
        network: u32,
    },
    Unix(Name),
    File(Name),
    /// A port that is listened on, and of whose clients nothing is seen.
    Udp(u16),
}

impl Endpoint {
    pub fn address(&self) -> Option<SocketAddr> {
        match *self {
            Self::Inet { address, .. } => Some(address),
            _ => None,
        }
    }

    /// The same for all addresses of one port.
    pub fn service(&self) -> Self {
        match *self {
            Self::Inet { address, network } => {
                Self::Inet { address: ([0; 4], address.port()).into(), network }
            }
            _ => self.clone(),
        }
    }
}

/// A process that has a listening socket open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Listener {
    pub pid: Pid,
    pub at: Endpoint,
}

/// Like descriptors of one process, over all looks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub sight: Sight,
    pub pid: Pid,
    pub process: Name,
    /// The server's end of a connection.
    pub at: Endpoint,
    /// Their mean number times the span.
    pub time: Duration,
    /// The longest that one had been so. On a Unix socket or a file, only since its first look.
    pub oldest: Duration,
}

/// What a look finds. Connections count once they have been so for 20 ms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Sight {
    /// Connections that nobody has accepted. They are under one of the processes that listen.
    Queued,
    /// Accepted ones whose last data came in, and that no thread waits on.
    Unanswered,
    /// The same while a thread does wait for more from them, alone or in an event loop.
    Watched,
    /// Connections to a server, whose last data went out.
    Owed,
    /// It holds a lock on a file, or the reading end of a full pipe. The process may be out of scope.
    HoldsLock,
    /// It has a file open on which another holds a lock, or the writing end of a full pipe.
    FacesLock,
    /// An answered connection on which a thread of its own waits, under the client's address. Only
    /// kept while its program leaves others unanswered.
    Silent,
}

/// A cgroup's limit that some processes ran into.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    /// Within the hierarchy of the limit's controller. It can be an ancestor of theirs.
    pub cgroup: Name,
    pub pids: Vec<Pid>,
    pub on: Resource,
}

/// What a limit is on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resource {
    Cpu {
        quota: Duration,
        period: Duration,
    },
    /// In `span`, the cgroup reached the limit so often, and read so many evicted pages again.
    Memory {
        bytes: u64,
        span: Duration,
        hits: u64,
        refaults: u64,
    },
}

/// What a process calls itself in `ps`, such as `php-fpm: pool www`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Title {
    pub pid: Pid,
    pub text: Name,
}
