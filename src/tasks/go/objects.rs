//! The channel, mutex or socket that a parked goroutine waits on.
//!
//! Only a channel hangs off the goroutine. For the others, a pointer lies somewhere in its innermost
//! frames, and is known by what it leads to: a record that points back at this very goroutine. So one
//! that has moved on has no object, never a wrong one.

use super::layout::{Layout, NetFd, Sudog};
use crate::model::{Name, Object, Peer, Primitive, Stack, Turn};
use crate::tasks::memory::{Memory, word_at, words};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// How many words of a stack are searched.
const SEARCHED: usize = 96;
/// After a search in vain, so many goroutines at that stack go without one.
const SEARCH_PAUSE: u8 = 8;
/// How many cases of a `select` are looked at.
const MAX_CASES: usize = 8;
/// `runtime.pollDesc` has its reader and its writer among these first bytes.
const POLLER_SIZE: usize = 64;
const MAX_PATH: u64 = 108;

#[derive(Clone, Copy, PartialEq)]
enum Sought {
    Nothing,
    Channel(Primitive),
    Select,
    Mutex,
    Socket,
}

/// How the object is found at one stack.
pub struct Clue {
    sought: Sought,
    /// The word of the stack that led to it last time.
    word: Option<usize>,
    pause: u8,
}

/// A parked goroutine.
pub struct Parked<'a> {
    pub address: u64,
    /// Its first `sudog`.
    pub waiting: u64,
    pub stack: &'a [u8],
}

impl Clue {
    pub fn of(state: &str, stack: &Stack) -> Self {
        let names =
            || stack.user.iter().take(8).flat_map(|it| it.symbols.iter()).map(|it| &*it.name);
        let is_lock =
            |name: &str| name.starts_with("sync.(*Mutex).") || name.starts_with("sync.(*RWMutex).");
        let sought = match state {
            "chan send" => Sought::Channel(Primitive::Send),
            "chan receive" => Sought::Channel(Primitive::Receive),
            "select" => Sought::Select,
            "IO wait" if names().any(|name| name.starts_with("net.")) => Sought::Socket,
            _ if (state == "semacquire" || state.starts_with("sync.")) && names().any(is_lock) => {
                Sought::Mutex
            }
            _ => Sought::Nothing,
        };
        Self { sought, word: None, pause: 0 }
    }

    pub fn follow(&mut self, layout: &Layout, memory: &dyn Memory, g: &Parked) -> Option<Object> {
        let sudog = layout.sudog.as_ref();
        match self.sought {
            Sought::Nothing => None,
            Sought::Channel(kind) => {
                let address = word_at(&sudog?.read(memory, g.waiting, g)?, sudog?.channel)?;
                (address != 0).then_some(Object::Primitive { kind, address })
            }
            Sought::Select => sudog?.full_channel(memory, g),
            Sought::Mutex => self.search(g, |word| {
                let address = word_at(&sudog?.read(memory, word, g)?, sudog?.element)?;
                (address != 0).then_some(Object::Primitive { kind: Primitive::Mutex, address })
            }),
            Sought::Socket => {
                self.search(g, |word| layout.socket.as_ref()?.socket(memory, word, g))
            }
        }
    }

    fn search(&mut self, g: &Parked, follow: impl Fn(u64) -> Option<Object>) -> Option<Object> {
        if let Some(object) = self.word.and_then(|at| follow(word_at(g.stack, 8 * at)?)) {
            return Some(object);
        }
        if self.pause > 0 {
            self.pause -= 1;
            return None;
        }
        // Both records lie in the heap, as the goroutine does.
        let is_near =
            |&(_, word): &(usize, u64)| word.is_multiple_of(8) && word >> 39 == g.address >> 39;
        let mut pointers = words(g.stack).take(SEARCHED).enumerate().filter(is_near);
        let found = pointers.find_map(|(at, word)| Some((at, follow(word)?)));
        match &found {
            Some((at, _)) => self.word = Some(*at),
            None => self.pause = SEARCH_PAUSE,
        }
        found.map(|(_, object)| object)
    }
}

impl Sudog {
    fn read(&self, memory: &dyn Memory, address: u64, g: &Parked) -> Option<Vec<u8>> {
        memory.bytes(address, self.size).filter(|sudog| word_at(sudog, self.g) == Some(g.address))
    }

    /// The channel that a `select` waits to send on. Where a sender waits, no receiver does.
    fn full_channel(&self, memory: &dyn Memory, g: &Parked) -> Option<Object> {
        let (mut next, senders) = (g.waiting, self.senders? as u64);
        for _ in 0..MAX_CASES {
            let sudog = self.read(memory, Some(next).filter(|&next| next != 0)?, g)?;
            let address = word_at(&sudog, self.channel)?;
            // A send has a value, which most cases that only wait for a signal lack.
            if word_at(&sudog, self.element)? != 0
                && memory.word(address.wrapping_add(senders))? != 0
            {
                self.read(memory, next, g).filter(|again| *again == sudog)?;
                return Some(Object::Primitive { kind: Primitive::Send, address });
            }
            next = word_at(&sudog, self.next_of_select)?;
        }
        None
    }
}

impl NetFd {
    /// The end that differs from one connection to the next is left out.
    fn socket(&self, memory: &dyn Memory, address: u64, g: &Parked) -> Option<Object> {
        let fd = memory.bytes(address, self.size)?;
        let poller = memory.bytes(word_at(&fd, self.poller)?, POLLER_SIZE)?;
        words(&poller).find(|&word| word == g.address)?;
        let network = memory.bytes(word_at(&fd, self.network)?, 3)?;
        // An interface is a type and a pointer.
        let [local, remote] =
            [self.local, self.remote].map(|at| word_at(&fd, at + 8).filter(|&it| it != 0));
        let turn = match remote {
            _ if *fd.get(self.is_dialled)? == 1 => Turn::Connected,
            Some(_) => Turn::Accepted,
            None => Turn::Listening,
        };
        let peer = match (&network[..], turn) {
            (b"tcp" | b"udp", Turn::Connected) => {
                let local = SocketAddr::new(inet_address(memory, local?)?.ip(), 0);
                Peer::Inet { local, remote: Some(inet_address(memory, remote?)?) }
            }
            (b"tcp" | b"udp", _) => {
                Peer::Inet { local: inet_address(memory, local?)?, remote: None }
            }
            (b"uni", Turn::Connected) => Peer::Unix { path: unix_path(memory, remote?) },
            (b"uni", _) => Peer::Unix { path: unix_path(memory, local?) },
            _ => return None,
        };
        Some(Object::Socket(peer, turn))
    }
}

/// `net.TCPAddr` and `net.UDPAddr` begin with a slice of bytes and a port.
fn inet_address(memory: &dyn Memory, address: u64) -> Option<SocketAddr> {
    let fields = memory.bytes(address, 32)?;
    let size = word_at(&fields, 8).filter(|&size| size <= 16)?;
    let bytes = memory.bytes(word_at(&fields, 0)?, size as usize)?;
    let ip = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, word_at(&fields, 24)?.try_into().ok()?))
}

/// `net.UnixAddr` begins with its name.
fn unix_path(memory: &dyn Memory, address: u64) -> Option<Name> {
    let string = memory.bytes(address, 16)?;
    let length = word_at(&string, 8).filter(|length| (2..=MAX_PATH).contains(length))?;
    Some(Name::from_bytes(&memory.bytes(word_at(&string, 0)?, length as usize)?))
}
