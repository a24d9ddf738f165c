//! Who listens on a port, in any network namespace that has a process in sight.

use super::listed;
use super::processes::Process;
use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

/// The kernel's `TCP_CLOSE`, which is the state of a UDP socket without a peer, and `TCP_LISTEN`.
const UNCONNECTED: u8 = 7;
const LISTENING: u8 = 10;

/// A row of `/proc/net/tcp` and its like.
#[derive(Debug, PartialEq)]
struct Socket {
    port: u16,
    state: u8,
    inode: u64,
}

impl Socket {
    fn parse(row: &str) -> Option<Self> {
        let mut fields = row.split_ascii_whitespace();
        let port = u16::from_str_radix(fields.nth(1)?.rsplit_once(':')?.1, 16).ok()?;
        let state = u8::from_str_radix(fields.nth(1)?, 16).ok()?;
        Some(Self { port, state, inode: fields.nth(5)?.parse().ok()? })
    }

    fn all_in(table: &Path) -> impl Iterator<Item = Self> + use<> {
        let rows = File::open(table).map(|file| BufReader::new(file).lines().map_while(Result::ok));
        rows.into_iter().flatten().filter_map(|row| Self::parse(&row))
    }
}

/// The listening TCP sockets and bound UDP sockets, and the processes that may hold them.
pub struct Sockets<'a> {
    sockets: Vec<Socket>,
    processes: &'a [Process],
}

impl<'a> Sockets<'a> {
    pub fn read(processes: &'a [Process]) -> Self {
        let (mut namespaces, mut sockets) = (HashSet::new(), Vec::new());
        let directories = processes.iter().map(|process| &*process.directory);
        for directory in [Path::new("/proc/self")].into_iter().chain(directories) {
            let Ok(namespace) = fs::read_link(directory.join("ns/net")) else { continue };
            if namespaces.contains(&namespace) {
                continue;
            }
            let table = |name| Socket::all_in(&directory.join("net").join(name));
            for (tcp, udp) in [("tcp", "udp"), ("tcp6", "udp6")] {
                // The kernel lists listeners first, so connections need not be read.
                sockets.extend(table(tcp).take_while(|socket| socket.state == LISTENING));
                sockets.extend(table(udp));
            }
            // If the process has exited meanwhile, the next one in its namespace stands in.
            if directory.join("ns/net").read_link().is_ok() {
                namespaces.insert(namespace);
            }
        }
        Self { sockets, processes }
    }

    /// The processes that hold a socket on a port. It is an error if there is none.
    pub fn holders(&self, port: u16) -> Result<Vec<&'a Process>> {
        let on_port = self.sockets.iter().filter(|socket| socket.port == port);
        let links: HashSet<_> = on_port.map(|it| format!("socket:[{}]", it.inode)).collect();
        if links.is_empty() {
            bail!("nothing listens on port {port}: start the server first{}", self.alternatives());
        }
        // A socket may be held in another namespace than its own, so every process is searched.
        let mut holders: Vec<_> = self.processes.iter().filter(|it| holds(it, &links)).collect();
        // systemd keeps a copy of a socket that it has passed on, and everything descends from it.
        if holders.iter().any(|holder| holder.comm != b"systemd") {
            holders.retain(|holder| holder.comm != b"systemd");
        }
        if holders.is_empty() {
            bail!(
                "port {port} is open, but no other process in sight holds it: run offcpud as \
                 root, in the server's PID namespace or one above it"
            );
        }
        Ok(holders)
    }

    fn alternatives(&self) -> String {
        let mut text = String::new();
        for (protocol, state) in [("TCP", LISTENING), ("UDP", UNCONNECTED)] {
            let open = self.sockets.iter().filter(|socket| socket.state == state);
            let ports: BTreeSet<_> = open.map(|socket| socket.port).collect();
            if !ports.is_empty() {
                let lead = if text.is_empty() { ", or choose an open port:" } else { ";" };
                text += &format!("{lead} {protocol} {}", listed(ports));
            }
        }
        text
    }
}

/// Links are read and not followed, since the file system behind one may hang.
fn holds(process: &Process, links: &HashSet<String>) -> bool {
    let descriptors = fs::read_dir(process.directory.join("fd")).into_iter().flatten().flatten();
    let mut held = descriptors.filter_map(|descriptor| fs::read_link(descriptor.path()).ok());
    held.any(|link| link.to_str().is_some_and(|link| links.contains(link)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_heading_is_no_socket() {
        let heading = "sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid";
        assert_eq!(Socket::parse(heading), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_row_gives_its_socket_and_a_cut_one_gives_none(
            address in "[0-9A-F]{8}|[0-9A-F]{32}",
            (slot, port, state, inode) in any::<(u16, u16, u8, u64)>(),
            cut in any::<prop::sample::Index>(),
        ) {
            let head = format!(
                "{slot:4}: {address}:{port:04X} {address}:0000 {state:02X} 00000000:00000000 \
                 00:00000000 00000000  1000        0 "
            );
            let row = format!("{head}{inode} 1 0000000000000000 100 0 0 10 0");
            prop_assert_eq!(Socket::parse(&row), Some(Socket { port, state, inode }));
            prop_assert_eq!(Socket::parse(&head[..cut.index(head.len())]), None);
        }
    }
}
