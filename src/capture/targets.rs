//! Checks a scope against the machine, and starts its command.

use super::cgroups::{self, Found, Hierarchy};
use super::lookup;
use super::options::Scope;
use super::skeleton::c;
use crate::model::{Pid, Tid};
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::ffi::OsString;
use std::process::{Child, Command};

/// A scope whose targets all exist.
pub struct Targets {
    pub all: bool,
    pub pids: Vec<Pid>,
    pub tids: Vec<Tid>,
    pub cgroups: Vec<Found>,
    pub hierarchy: Hierarchy,
}

/// A field of a thread's `/proc` status.
fn status_field(tid: u32, name: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

/// The process that a thread belongs to.
fn process_of(tid: u32) -> Option<u32> {
    status_field(tid, "Tgid:")?.parse().ok()
}

/// Whether a thread exists and has not exited.
pub fn is_alive(tid: Tid) -> bool {
    status_field(tid.0, "State:").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

impl Targets {
    pub fn find(scope: &Scope) -> Result<Self> {
        for &Pid(pid) in &scope.pids {
            match process_of(pid) {
                None => bail!("no process {pid}: `ps -e` lists those of this PID namespace"),
                Some(owner) if owner != pid => {
                    bail!("{pid} is a thread of process {owner}: use -t {pid} or -p {owner}")
                }
                Some(_) => ensure!(pid != std::process::id(), "{pid} is offcpud: name another"),
            }
        }
        for &tid in &scope.tids {
            ensure!(is_alive(tid), "no thread {tid}: `ps -eT` lists those of this PID namespace");
        }

        let mounted = cgroups::mounted();
        let by_path = scope.cgroups.iter().map(|path| cgroups::find(&mounted, path));
        let by_unit = scope.units.iter().map(|unit| cgroups::find_unit(&mounted, unit));
        let cgroups = by_path.chain(by_unit).collect::<Result<Vec<_>>>()?;
        let hierarchy = cgroups.first().map(|found| &found.hierarchy).or(mounted.first());
        let hierarchy = hierarchy.cloned().unwrap_or_default();
        if let Some(other) =
            cgroups.iter().find(|c| c.hierarchy.controllers != hierarchy.controllers)
        {
            bail!(
                "{} and {} are in different cgroup hierarchies: name cgroups of one",
                cgroups[0].directory.display(),
                other.directory.display()
            );
        }

        let (mut pids, tids) = (lookup::find(scope)?, scope.tids.clone());
        pids.extend(&scope.pids);
        pids.sort_unstable();
        pids.dedup();
        let named = pids.len() + tids.len() + cgroups.len() + scope.command.len();
        Ok(Self { all: scope.all || named == 0, pids, tids, cgroups, hierarchy })
    }

    /// The entries of the BPF programs' map of targets.
    pub fn entries(&self) -> Vec<c::target> {
        let entry = |kind: c::target_kind, id| c::target { kind: kind.0.into(), id };
        let pids = self.pids.iter().copied().map(process);
        let tids = self.tids.iter().map(|tid| entry(c::target_kind::TARGET_TID, tid.0.into()));
        let cgroups = self.cgroups.iter().map(|c| entry(c::target_kind::TARGET_CGROUP, c.id.0));
        pids.chain(tids).chain(cgroups).collect()
    }
}

/// The entry for a process.
pub fn process(pid: Pid) -> c::target {
    c::target { kind: c::target_kind::TARGET_PID.0.into(), id: pid.0.into() }
}

/// Starts the command, if there is one, with this limit on open files. The BPF programs know it
/// for our child at its exec.
pub fn spawn(command: &[OsString], descriptors: Rlimit) -> Result<Option<Child>> {
    let Some((program, arguments)) = command.split_first() else { return Ok(None) };
    let own = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, descriptors)?;
    let child = Command::new(program).args(arguments).spawn();
    setrlimit(Resource::Nofile, own)?;
    let child = child.with_context(|| {
        format!("cannot run {}; check its name, PATH and permissions", program.display())
    })?;
    Ok(Some(child))
}
