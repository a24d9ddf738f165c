//! What a wait on a socket is for, by which end that is and whose turn.

use super::{Class, Reason, Verdict};
use crate::model::{Object, Peer, Turn, Wait};

/// What the kernel's rule calls any wait for a socket's data.
const DATA: &str = "data on a socket";

/// Where a recording lacks the turn. Linux gives `connect` an even port from 32768 up, and a server
/// that binds port 0 an odd one.
fn guess_by_ports(peer: &Peer) -> Turn {
    let Peer::Inet { local, remote } = peer else { return Turn::Unknown };
    let connected_to = |own: u16, other: u16| {
        own >= 32768 && (other < 32768 || (own.is_multiple_of(2) && !other.is_multiple_of(2)))
    };
    match remote.map(|remote| remote.port()) {
        Some(remote) if connected_to(local.port(), remote) => Turn::Connected,
        Some(remote) if !connected_to(remote, local.port()) => Turn::Unknown,
        _ => Turn::Accepted,
    }
}

/// Whether it may be either end of a connection.
pub fn is_of_unknown_end(object: Option<&Object>) -> bool {
    match object {
        Some(Object::Socket(peer, Turn::Unknown)) => guess_by_ports(peer) == Turn::Unknown,
        Some(Object::Socket(Peer::Unix { .. }, Turn::Connected)) => true,
        Some(Object::Socket(..)) => false,
        _ => true,
    }
}

fn is_in_epoll(wait: &Wait) -> bool {
    let mut names = wait.stack.kernel.iter().flat_map(|frame| frame.symbols.iter());
    names.any(|symbol| symbol.name.contains("epoll") || &*symbol.name == "ep_poll")
}

impl Class {
    /// Settles an unclear wait for a socket.
    pub(super) fn go_by_turn(&mut self, wait: &Wait) {
        if !matches!(self.reason, Reason::Network | Reason::Poll) {
            return;
        }
        let (peer, turn) = match wait.object.as_deref() {
            Some(Object::Socket(peer, turn)) => (peer, *turn),
            Some(Object::Events) => return self.settle(Verdict::Idle, "it is an event loop", None),
            _ => return,
        };
        let is_inet = matches!(peer, Peer::Inet { .. });
        let has_connected = turn == Turn::Connected
            || (turn == Turn::Unknown && guess_by_ports(peer) == Turn::Connected);
        let (verdict, evidence, what) = match turn {
            Turn::Listening => return self.settle(Verdict::Idle, "its socket listens", None),
            Turn::NextRequest => (Verdict::Idle, "it has answered", "the client's next request"),
            Turn::Accepted => {
                (Verdict::Idle, "it is the accepted end", "the client's next request")
            }
            Turn::RestOfRequest => {
                (Verdict::Unclear, "it has not answered", "the rest of a request")
            }
            Turn::Stream => (Verdict::Unclear, "the server has sent last", "more from a server"),
            // An epoll is made to wait for other things too.
            _ if is_in_epoll(wait) => return,
            Turn::Sending => (Verdict::Stall, "its data is not taken", "room in a full socket"),
            Turn::Reply => (Verdict::Stall, "it connected, and has sent last", "a server's reply"),
            _ if has_connected && is_inet && !wait.open => {
                (Verdict::Stall, "it is the connecting end", "a server's reply")
            }
            _ => return,
        };
        self.reason = Reason::Network;
        self.settle(verdict, evidence, Some(what));
    }

    /// A rule that knows the program has better words.
    fn settle(&mut self, verdict: Verdict, evidence: &'static str, what: Option<&str>) {
        (self.verdict, self.evidence) = (verdict, Some(evidence));
        if what.is_some() && self.what.as_deref().is_none_or(|own| own == DATA) {
            self.what = what.map(Into::into);
        }
    }
}
