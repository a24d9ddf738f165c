//! Sockets as the objects of waits.

use super::Name;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// The other end of a socket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Peer {
    /// TCP or UDP. `remote` is `None` while it listens or is not connected. A port that one end
    /// merely happened to get can be zero, so that connections to one peer are one object.
    Inet { local: SocketAddr, remote: Option<SocketAddr> },
    /// A Unix socket, with the path of either end if one is bound.
    Unix { path: Option<Name> },
    /// Another address family.
    Other { family: u16 },
}

/// Which end of a connection a socket is, and so by its last data what a wait on it is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    /// As in a socket pair, or in a recording of the first release.
    Unknown,
    Listening,
    /// It was accepted, and has sent last.
    NextRequest,
    /// It was accepted, and has received last.
    RestOfRequest,
    /// It connected, and has sent last.
    Reply,
    /// It connected, and has received last.
    Stream,
    /// The peer has yet to take what was written.
    Sending,
    /// Unix and UDP sockets keep no times, so only their end is known.
    Accepted,
    Connected,
}

impl Turn {
    /// Whether its peer is a client.
    pub fn is_accepted(self) -> bool {
        matches!(self, Self::NextRequest | Self::RestOfRequest | Self::Accepted)
    }
}
