//! The threads that read the kernel's buffers run at nice -10, also as the daemon is deployed.

use super::{QUICK, start_hang_workload};
use crate::support::daemon::{Daemon, Home};
use crate::support::process::wrapped;
use crate::support::repository;
use std::fs;

/// How many threads of a process run at nice -10.
pub fn favoured_threads(pid: &str) -> usize {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let stats = tasks.filter_map(|task| fs::read_to_string(task.path().join("stat")).ok());
    // proc(5) counts from the pid: the name is field 2, and the nice value field 19.
    stats
        .filter(|stat| stat.rsplit(") ").next().unwrap().split(' ').nth(19 - 3) == Some("-10"))
        .count()
}

#[test]
fn the_pods_capabilities_let_the_daemon_favour_its_readers() {
    let manifest = fs::read_to_string(repository("deploy/kubernetes/daemonset.yaml")).unwrap();
    let added = manifest.lines().skip_while(|line| line.trim() != "add:").skip(1);
    let mut set = "--bounding-set=-all".to_owned();
    for entry in added.map_while(|line| line.trim().strip_prefix("- ")) {
        set += &format!(",+{}", entry.split(' ').next().unwrap().to_lowercase());
    }
    // The tests may have been started niced, which the daemon would respect.
    let undo_nice = (-rustix::process::getpriority_process(None).unwrap()).to_string();
    let pod = ["nice", "-n", &undo_nice, "prlimit", "--nice=0", "setpriv", &set, "--inh-caps=-all"];
    let (home, target) = (Home::new(QUICK), start_hang_workload());
    let serve = home.command(&["-p", &target.pid().to_string()]);
    let daemon = Daemon::start(&mut wrapped(&pod, &serve));
    assert!(favoured_threads(&daemon.process.pid().to_string()) >= 2);
}
