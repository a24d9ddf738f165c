//! Scratch cgroups.

use super::process::wrapped;
use rustix::process::{Pid, Signal};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// A cgroup of a test's own. Dropping it kills its processes and removes it, descendants too.
pub struct Cgroup {
    /// Its directory.
    pub directory: PathBuf,
    /// Its path from the root of its hierarchy, as reports show it.
    pub path: String,
}

impl Cgroup {
    /// In the unified hierarchy.
    pub fn v2() -> Self {
        Self::below(&mount_point("cgroup2", "rw").expect("cgroup v2 is not mounted"))
    }

    /// In the v1 hierarchy that has `controller`, or else in v2 with `controller` enabled.
    pub fn with_controller(controller: &str) -> Self {
        if let Some(root) = mount_point("cgroup", controller) {
            return Self::below(&root);
        }
        let cgroup = Self::v2();
        cgroup.set("../cgroup.subtree_control", &format!("+{controller}"));
        cgroup
    }

    /// One whose processes together get `quota` of CPU time in each `period`.
    pub fn with_cpu_quota(quota: Duration, period: Duration) -> Self {
        let cgroup = Self::with_controller("cpu");
        let (quota, period) = (quota.as_micros(), period.as_micros());
        if cgroup.directory.join("cpu.max").exists() {
            cgroup.set("cpu.max", &format!("{quota} {period}"));
        } else {
            cgroup.set("cpu.cfs_period_us", &period.to_string());
            cgroup.set("cpu.cfs_quota_us", &quota.to_string());
        }
        cgroup
    }

    /// In the hierarchy that is mounted at `root`.
    pub fn below(root: &Path) -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        Self::create(root, "", &format!("offcpud-test-{}-{number}", std::process::id()))
    }

    pub fn child(&self, name: &str) -> Self {
        Self::create(&self.directory, &self.path, name)
    }

    /// Its directory, as an argument for `-G`.
    pub fn argument(&self) -> &str {
        self.directory.to_str().unwrap()
    }

    /// Writes a control file.
    #[track_caller]
    pub fn set(&self, file: &str, value: &str) {
        let file = self.directory.join(file);
        fs::write(&file, value).unwrap_or_else(|error| panic!("{value} > {file:?}: {error}"));
    }

    /// What its members have used so far. Only under v2.
    #[allow(dead_code, reason = "benchmarks use it")]
    pub fn cpu_time(&self) -> Duration {
        let figures = fs::read_to_string(self.directory.join("cpu.stat")).unwrap();
        let used = figures.lines().find_map(|line| line.strip_prefix("usage_usec "));
        Duration::from_micros(used.unwrap().parse().unwrap())
    }

    /// `command`, in this cgroup from before its exec.
    pub fn enclose(&self, command: &Command) -> Command {
        let script = r#"echo $$ > "$0/cgroup.procs" && exec "$@""#;
        wrapped(&["sh", "-c", script, self.argument()], command)
    }

    fn create(parent: &Path, parent_path: &str, name: &str) -> Self {
        let directory = parent.join(name);
        fs::create_dir(&directory).unwrap_or_else(|error| panic!("{directory:?}: {error}"));
        Self { directory, path: format!("{parent_path}/{name}") }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

fn remove(directory: &Path) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.path().is_dir() {
            remove(&entry.path());
        }
    }
    for _ in 0..500 {
        let Ok(members) = fs::read_to_string(directory.join("cgroup.procs")) else { return };
        for pid in members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        if fs::remove_dir(directory).is_ok() {
            return;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    eprintln!("could not remove {}", directory.display());
}

/// Where a file system of this type and with this option is mounted.
pub fn mount_point(kind: &str, option: &str) -> Option<PathBuf> {
    fs::read_to_string("/proc/mounts").unwrap().lines().find_map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        let found = fields[2] == kind && fields[3].split(',').any(|each| each == option);
        found.then(|| fields[1].into())
    })
}
