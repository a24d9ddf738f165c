//! The processes in `/proc`. One that exits while it is read is left out.

use super::{file_name, interpreters};
use crate::model::{Name, Pid};
use std::fs;
use std::path::PathBuf;

/// Programs that only run another and wait for it, besides the shells.
const LAUNCHERS: [&str; 12] = [
    "sudo", "sudo-rs", "doas", "su", "runuser", "pkexec", "run0", "timeout", "time", "watch",
    "unshare", "nsenter",
];

pub struct Process {
    pub pid: Pid,
    parent: Pid,
    pub comm: Vec<u8>,
    /// Unknown without the right to trace the process.
    pub executable: Option<String>,
    pub is_kernel_thread: bool,
    /// The directory of one of its live threads. That of an exited main thread shows no files.
    pub directory: PathBuf,
}

/// All processes in sight, by id, but offcpud and the shells and launchers that it runs under.
pub fn others() -> std::io::Result<Vec<Process>> {
    let pids =
        fs::read_dir("/proc")?.flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    let mut all: Vec<_> = pids.map(Pid).filter_map(Process::read).collect();
    all.sort_by_key(|process| process.pid);

    let by_id = |pid: Pid| all.binary_search_by_key(&pid, |it| it.pid).ok().map(|at| &all[at]);
    let own = Pid(std::process::id());
    // An id that is reused while the list is read could close a circle.
    let line = std::iter::successors(by_id(own), |it| by_id(it.parent)).take(all.len());
    let ours: Vec<_> =
        line.filter(|it| it.pid == own || it.is_launcher()).map(|it| it.pid).collect();
    all.retain(|process| !ours.contains(&process.pid));
    Ok(all)
}

impl Process {
    fn read(pid: Pid) -> Option<Self> {
        let mut directory = PathBuf::from(format!("/proc/{pid}"));
        let status = fs::read(directory.join("status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let mut comm = fs::read(directory.join("comm")).ok()?;
        comm.pop();
        let has_exited = field("State:")?.starts_with(['Z', 'X']);
        if has_exited {
            let threads = fs::read_dir(directory.join("task")).ok()?.flatten();
            directory = threads.map(|it| it.path()).find(|it| !it.ends_with(pid.to_string()))?;
        }
        let executable = fs::read_link(directory.join("exe")).ok().map(|path| {
            let path = path.to_string_lossy();
            path.strip_suffix(" (deleted)").unwrap_or(&path).to_owned()
        });
        let is_kernel_thread = !has_exited && field("VmSize:").is_none();
        let parent = Pid(field("PPid:")?.parse().ok()?);
        Some(Self { pid, parent, comm, executable, is_kernel_thread, directory })
    }

    pub fn name(&self) -> Name {
        Name::from_bytes(&self.comm)
    }

    fn is_launcher(&self) -> bool {
        let comm = String::from_utf8_lossy(&self.comm);
        let mut names = self.executable.as_deref().map(file_name).into_iter().chain([&*comm]);
        names.any(|name| LAUNCHERS.contains(&name) || interpreters::is_shell(name))
    }
}
