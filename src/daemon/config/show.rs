//! A configuration as the file that would give it.

use super::{Capture, Config, History, Incidents, Metrics};
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;
use toml::Value;

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            listen,
            token_file,
            token_on_loopback,
            state_dir,
            rules,
            program_rules,
            capture,
            history,
            incidents,
            metrics,
        } = self;
        let path = |path: &PathBuf| Value::from(path.display().to_string());
        let paths = |all: &[PathBuf]| Value::Array(all.iter().map(path).collect());
        let time = |time: &Duration| Value::from(humantime::format_duration(*time).to_string());

        writeln!(f, "listen = \"{listen}\"")?;
        token_file.iter().try_for_each(|file| writeln!(f, "token_file = {}", path(file)))?;
        writeln!(f, "token_on_loopback = {token_on_loopback}")?;
        writeln!(f, "state_dir = {}\nrules = {}", path(state_dir), paths(rules))?;
        writeln!(f, "program_rules = {program_rules}")?;

        let Capture {
            pids,
            names,
            ports,
            cgroups,
            units,
            kernel_threads,
            interval,
            off_cpu_thresh,
            exact,
            wakers,
            budget,
            cpu_hz,
            goroutine_budget,
            map_entries,
        } = capture;
        let pids: Vec<_> = pids.iter().map(|pid| pid.0).collect();
        writeln!(f, "\n[capture]\npids = {pids:?}\ncgroups = {}", paths(cgroups))?;
        writeln!(f, "units = {}", Value::from(units.clone()))?;
        writeln!(f, "names = {}\nports = {ports:?}", Value::from(names.clone()))?;
        writeln!(f, "kernel_threads = {kernel_threads}")?;
        writeln!(f, "interval = {}\noff_cpu_thresh = {}", time(interval), time(off_cpu_thresh))?;
        writeln!(f, "exact = {exact}\nwakers = {wakers}\nbudget = {budget}\ncpu_hz = {cpu_hz}")?;
        writeln!(f, "goroutine_budget = {goroutine_budget}")?;
        map_entries.iter().try_for_each(|entries| writeln!(f, "map_entries = {entries}"))?;

        let History { enabled, max_age, max_size, segment_length } = history;
        writeln!(f, "\n[history]\nenabled = {enabled}\nmax_age = {}", time(max_age))?;
        writeln!(f, "max_size = {max_size}\nsegment_length = {}", time(segment_length))?;

        let Incidents { enabled, client_wait, stalled_threads, usual_after } = incidents;
        writeln!(f, "\n[incidents]\nenabled = {enabled}\nusual_after = {}", time(usual_after))?;
        client_wait.iter().try_for_each(|wait| writeln!(f, "client_wait = {}", time(wait)))?;
        stalled_threads
            .iter()
            .try_for_each(|threads| writeln!(f, "stalled_threads = {threads}"))?;

        let Metrics { max_cgroups, expire_after, pod_logs } = metrics;
        writeln!(f, "\n[metrics]\nmax_cgroups = {max_cgroups}")?;
        writeln!(f, "expire_after = {}\npod_logs = {}", time(expire_after), path(pod_logs))
    }
}
