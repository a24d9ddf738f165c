//! The flags that say whom to watch, shared by every live subcommand.

use super::values;
use crate::analysis::IdList;
use crate::live::Scope;
use crate::model::{Pid, Tid};
use std::path::PathBuf;

/// Whom to watch. Several targets add up.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Targets")]
pub struct Targets {
    /// Every user thread that this PID namespace can see (the default)
    #[arg(short, long, conflicts_with_all = ["pid", "name", "port", "tid", "cgroup", "unit"])]
    all: bool,
    /// Processes, with their threads and descendants
    #[arg(short, long, value_name = "PID,…")]
    pid: Vec<IdList>,
    /// The processes that now run this program or script, with their descendants
    #[arg(long, value_name = "PROGRAM", value_parser = values::program)]
    name: Vec<String>,
    /// The processes that now listen on this TCP or UDP port, with their descendants
    #[arg(long, value_name = "N,…", value_delimiter = ',', value_parser = values::port)]
    port: Vec<u16>,
    /// Single threads
    #[arg(short, long, value_name = "TID,…")]
    tid: Vec<IdList>,
    /// A cgroup with its descendants: a directory, or a path as in /proc/PID/cgroup
    #[arg(short = 'G', long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
    /// A systemd unit's cgroup
    #[arg(long, value_name = "NAME")]
    unit: Vec<String>,
    /// Include kernel threads
    #[arg(long)]
    kernel_threads: bool,
    /// Leave out the descendants of processes and of the command
    #[arg(long)]
    no_children: bool,
}

impl Targets {
    /// The scope that the flags name.
    pub fn scope(&self) -> Scope {
        Scope {
            all: self.all,
            pids: IdList::ids(&self.pid).map(Pid).collect(),
            names: self.name.clone(),
            ports: self.port.clone(),
            tids: IdList::ids(&self.tid).map(Tid).collect(),
            cgroups: self.cgroup.clone(),
            units: self.unit.clone(),
            command: Vec::new(),
            kernel_threads: self.kernel_threads,
            no_children: self.no_children,
        }
    }
}
