//! Which waits a report holds.

use super::{Class, Entry, IdList, Reason, Verdict, shown_frames};
use crate::model::{Cgroup, Name, Stack, Thread};
use regex::Regex;

/// A wait passes if it meets every condition that is given, each with any of its values.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only these processes
    #[arg(short, long = "pid", value_name = "PID,…")]
    pub pids: Vec<IdList>,
    /// Only these threads
    #[arg(short, long = "tid", value_name = "TID,…")]
    pub tids: Vec<IdList>,
    /// Only threads of this name, or of a process of this name
    #[arg(long = "comm", value_name = "NAME")]
    pub comms: Vec<String>,
    /// Only this cgroup and its descendants
    #[arg(short = 'G', long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<String>,
    /// Only time with these reasons
    #[arg(long = "reason", value_delimiter = ',', value_name = "REASON,…", ignore_case = true)]
    pub reasons: Vec<Reason>,
    /// Only stacks with a frame that this regular expression matches
    #[arg(long, value_name = "REGEX")]
    pub grep: Option<Regex>,
    /// Leave out idle time
    #[arg(long)]
    pub no_idle: bool,
    /// Add running time, so that each thread's total is its life
    #[arg(long, conflicts_with = "on_cpu")]
    pub wall: bool,
    /// Show running time alone
    #[arg(long)]
    pub on_cpu: bool,
    /// Show the time of goroutines, which is sampled, instead of that of threads
    #[arg(long, conflicts_with_all = ["wall", "on_cpu"])]
    pub goroutines: bool,
}

/// Which kinds of time a report shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum View {
    #[default]
    OffCpu,
    OnCpu,
    Wall,
    /// All of their time, waiting or running. It overlaps that of threads.
    Goroutines,
}

impl View {
    pub fn shows(self, entry: &Entry) -> bool {
        let is_running = entry.class.reason == Reason::Running;
        match self {
            Self::Goroutines => entry.is_goroutines(),
            _ if entry.is_goroutines() => false,
            _ => self == Self::Wall || (self == Self::OnCpu) == is_running,
        }
    }

    /// What the rows by thread are.
    pub fn noun(self) -> &'static str {
        if self == Self::Goroutines { "kind" } else { "thread" }
    }

    /// Whether its time has samples behind it, and no count of waits.
    pub fn is_sampled(self) -> bool {
        matches!(self, Self::OnCpu | Self::Goroutines)
    }

    /// To go before "time".
    pub fn title(self) -> &'static str {
        match self {
            Self::OffCpu => "Off-CPU",
            Self::OnCpu => "On-CPU",
            Self::Wall => "Wall-clock",
            Self::Goroutines => "Goroutine",
        }
    }
}

impl Filter {
    pub fn view(&self) -> View {
        match self {
            Self { goroutines: true, .. } => View::Goroutines,
            Self { on_cpu: true, .. } => View::OnCpu,
            _ if self.wall || self.reasons.contains(&Reason::Running) => View::Wall,
            _ => View::OffCpu,
        }
    }

    /// Whether time of this class passes, for an entry or one part of a wait.
    pub fn keeps(&self, thread: &Thread, cgroup: &Cgroup, stack: &Stack, class: &Class) -> bool {
        self.keeps_thread(thread, cgroup)
            && any(&self.reasons, |&reason| reason == class.reason)
            && !(self.no_idle && class.verdict == Verdict::Idle)
            && self.grep.as_ref().is_none_or(|regex| {
                shown_frames(stack, false).iter().any(|frame| regex.is_match(&frame.name))
            })
    }

    /// Whether any time of this thread can pass.
    pub fn keeps_thread(&self, thread: &Thread, cgroup: &Cgroup) -> bool {
        any(&self.pids, |pids| pids.0.contains(&thread.pid.0))
            && any(&self.tids, |tids| tids.0.contains(&thread.tid.0))
            && any(&self.comms, |name| {
                is_named(&thread.comm, name) || is_named(&thread.process, name)
            })
            && any(&self.cgroups, |path| lies_under(&cgroup.path, path))
    }

    /// Each condition that is given, as its flag with values and as a filter of its own.
    pub(super) fn conditions(&self) -> Vec<(String, Self)> {
        let Self { pids, tids, comms, cgroups, reasons, grep, no_idle, .. } = self.clone();
        let ids = |lists| IdList::ids(lists).map(|id| id.to_string()).collect();
        let reason_names = reasons.iter().map(|reason| reason.name().to_owned()).collect();
        let pattern = grep.iter().map(Regex::to_string).collect();
        let none = Self::default;
        let with_values: [(&str, Vec<String>, Self); 6] = [
            ("--pid", ids(&self.pids), Self { pids, ..none() }),
            ("--tid", ids(&self.tids), Self { tids, ..none() }),
            ("--comm", comms.clone(), Self { comms, ..none() }),
            ("--cgroup", cgroups.clone(), Self { cgroups, ..none() }),
            ("--reason", reason_names, Self { reasons, ..none() }),
            ("--grep", pattern, Self { grep, ..none() }),
        ];
        let mut conditions = Vec::new();
        for (flag, values, filter) in with_values {
            if !values.is_empty() {
                let values = Name::from(values.join(",").as_str());
                conditions.push((format!("{flag} {values}"), filter));
            }
        }
        if no_idle {
            conditions.push(("--no-idle".to_owned(), Self { no_idle, ..none() }));
        }
        conditions
    }
}

fn any<T>(values: &[T], test: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(test)
}

/// The kernel keeps the first 15 bytes of a name.
fn is_named(comm: &str, name: &str) -> bool {
    let is_cut = |cut: &str, whole: &str| cut.len() == 15 && whole.starts_with(cut);
    comm == name || is_cut(comm, name) || is_cut(name, comm)
}

/// `ancestor` may be given as a directory under /sys/fs/cgroup, and with or without slashes.
fn lies_under(path: &str, ancestor: &str) -> bool {
    let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup/perf_event", "/sys/fs/cgroup"];
    let ancestor = std::path::Path::new(ancestor);
    let mut inside =
        mounts.iter().chain(&["/"]).filter_map(|root| ancestor.strip_prefix(root).ok());
    std::path::Path::new(path.trim_start_matches('/'))
        .starts_with(inside.next().unwrap_or(ancestor))
}
