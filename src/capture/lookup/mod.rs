//! Finds the processes that `--name` and `--port` stand for, once, before a recording begins.

mod interpreters;
mod names;
mod ports;
mod processes;

use super::options::Scope;
use crate::model::Pid;
use anyhow::{Context, Result};
use names::Names;
use ports::Sockets;
use processes::Process;

/// How many processes, names or ports a message lists.
const LISTED: usize = 12;

/// The processes that have one of the scope's names or ports. Each of those must have one.
pub fn find(scope: &Scope) -> Result<Vec<Pid>> {
    let mut pids = Vec::new();
    if scope.names.is_empty() && scope.ports.is_empty() {
        return Ok(pids);
    }
    let processes = processes::others().context("cannot list the processes in /proc")?;
    let mut take = |target: String, found: Vec<&Process>| {
        let shown = found.iter().map(|process| format!("{}/{}", process.name(), process.pid));
        tracing::info!("{target}: {}", listed(shown));
        pids.extend(found.iter().map(|process| process.pid));
    };
    if !scope.names.is_empty() {
        let names = Names::read(&processes);
        for name in &scope.names {
            take(format!("Named {name}"), names.bearers(name, scope.kernel_threads)?);
        }
    }
    if !scope.ports.is_empty() {
        let sockets = Sockets::read(&processes);
        for &port in &scope.ports {
            take(format!("On port {port}"), sockets.holders(port)?);
        }
    }
    Ok(pids)
}

fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The last part of a path.
fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
