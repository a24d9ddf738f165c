//! The words for threads, wakers and objects that all formats share.

use crate::model::{Endpoint, Interrupt, Object, Peer, Pid, Primitive, Thread, Waker};

/// `comm/tid`. A kind of goroutine has the id of its process, and a stand-in has `*`.
pub fn thread_label(thread: &Thread) -> String {
    match thread {
        _ if thread.is_tasks() => with_pid(&thread.comm, thread.pid),
        _ if thread.is_stand_in() => format!("{}/*", thread.comm),
        _ => format!("{}/{}", thread.comm, thread.tid),
    }
}

/// `process/pid`.
pub fn process_label(thread: &Thread) -> String {
    with_pid(&thread.process, thread.pid)
}

fn with_pid(name: &str, pid: Pid) -> String {
    if pid.is_stand_in() { format!("{name}/*") } else { format!("{name}/{pid}") }
}

/// A thread's name, with `*` for a serial number.
pub fn pool_name(comm: &str) -> String {
    let stem = pool(comm);
    if stem == comm { stem.to_owned() } else { format!("{stem}*") }
}

/// A thread's name without its serial number.
pub fn pool(comm: &str) -> &str {
    let stem = comm.trim_end_matches(|c: char| c.is_ascii_digit()).len();
    // The digits of an escape are no part of one.
    let escapes_end = comm.rfind("\\x").map_or(0, |at| at + 4);
    comm.get(..stem.max(escapes_end)).unwrap_or(comm)
}

/// `timer`, `disk`, `network` or `interrupt`.
pub fn interrupt_label(interrupt: Interrupt) -> &'static str {
    match interrupt {
        Interrupt::Timer => "timer",
        Interrupt::Disk => "disk",
        Interrupt::Network => "network",
        Interrupt::Other => "interrupt",
    }
}

/// A waking thread's or interrupt's label.
pub fn waker_label(waker: &Waker) -> String {
    match waker {
        Waker::Thread(waker) => thread_label(&waker.thread),
        Waker::Interrupt(interrupt) => interrupt_label(*interrupt).to_owned(),
    }
}

/// What was waited on. A futex, mutex or channel shows its address only if `addresses` is set.
pub fn object_label(object: &Object, addresses: bool) -> String {
    match object {
        Object::Futex { address, .. } if addresses => format!("futex {address:#x}"),
        Object::Futex { .. } => "futex".to_owned(),
        Object::Primitive { kind, address } => {
            let name = if *kind == Primitive::Mutex { "mutex" } else { "channel" };
            if addresses { format!("{name} {address:#x}") } else { name.to_owned() }
        }
        Object::File { path } => path.to_string(),
        Object::Pipe { inode } => format!("pipe:[{inode}]"),
        Object::Socket(peer, _) => match peer {
            Peer::Inet { remote: Some(remote), .. } if remote.port() == 0 => {
                format!("socket to {}", remote.ip())
            }
            Peer::Inet { remote: Some(remote), .. } => format!("socket to {remote}"),
            Peer::Inet { local, .. } => format!("socket at {local}"),
            Peer::Unix { path: Some(path) } => format!("unix socket {path}"),
            Peer::Unix { path: None } => "unix socket".to_owned(),
            Peer::Other { family } => format!("socket of family {family}"),
        },
        Object::Events => "[many sockets]".to_owned(),
        Object::Many => "[many]".to_owned(),
    }
}

/// `10.0.0.9:443`, `:8080` for all addresses of a port, or a path.
pub fn endpoint_label(endpoint: &Endpoint) -> String {
    match endpoint {
        Endpoint::Inet { address, .. } if address.ip().is_unspecified() => {
            format!(":{}", address.port())
        }
        Endpoint::Inet { address, .. } => address.to_string(),
        Endpoint::Udp(port) => format!(":{port}/udp"),
        Endpoint::Unix(path) | Endpoint::File(path) => path.to_string(),
    }
}
