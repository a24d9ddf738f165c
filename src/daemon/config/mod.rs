//! The daemon's settings: defaults, under a TOML file, under flags.

mod show;
#[cfg(test)]
mod tests;
mod values;

pub use values::{parse_address, parse_duration};

use crate::analysis::Rules;
use crate::history::Limits;
use crate::live::{self, Scope};
use crate::model::Pid;
use crate::saved_text;
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Read if it exists and no other file is named.
const DEFAULT_FILE: &str = "/etc/offcpud/offcpud.toml";
const DEFAULT_STATE_DIR: &str = "/var/lib/offcpud";
const DEFAULT_PORT: u16 = 9747;
const DEFAULT_CPU_HZ: u32 = 19;
const DEFAULT_GOROUTINE_BUDGET: u32 = 1;
/// What the default interval grows to at most.
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);
const DAY: u64 = 24 * 60 * 60;

/// The file's keys. `docs/daemon.md` explains them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "values::path")]
    pub token_file: Option<PathBuf>,
    #[serde(deserialize_with = "values::switch")]
    pub token_on_loopback: bool,
    #[serde(deserialize_with = "values::path")]
    pub state_dir: PathBuf,
    #[serde(deserialize_with = "values::list")]
    pub rules: Vec<PathBuf>,
    #[serde(deserialize_with = "values::switch")]
    pub program_rules: bool,
    pub capture: Capture,
    pub history: History,
    pub incidents: Incidents,
    pub metrics: Metrics,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Capture {
    #[serde(deserialize_with = "values::pids")]
    pub pids: Vec<Pid>,
    #[serde(deserialize_with = "values::list")]
    pub names: Vec<String>,
    #[serde(deserialize_with = "values::ports")]
    pub ports: Vec<u16>,
    #[serde(deserialize_with = "values::list")]
    pub cgroups: Vec<PathBuf>,
    #[serde(deserialize_with = "values::list")]
    pub units: Vec<String>,
    #[serde(deserialize_with = "values::switch")]
    pub kernel_threads: bool,
    #[serde(deserialize_with = "values::duration::<_, 1000, 10>")]
    pub interval: Duration,
    #[serde(deserialize_with = "values::duration::<_, 10, DAY>")]
    pub off_cpu_thresh: Duration,
    #[serde(deserialize_with = "values::switch")]
    pub exact: bool,
    #[serde(deserialize_with = "values::switch")]
    pub wakers: bool,
    #[serde(deserialize_with = "values::count")]
    pub budget: NonZeroU32,
    #[serde(deserialize_with = "values::hertz")]
    pub cpu_hz: u32,
    #[serde(deserialize_with = "values::percent")]
    pub goroutine_budget: u32,
    #[serde(deserialize_with = "values::count_up_to::<_, { live::Options::MAX_MAP_ENTRIES }>")]
    pub map_entries: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    #[serde(deserialize_with = "values::switch")]
    pub enabled: bool,
    #[serde(deserialize_with = "values::age::<_, { 3650 * DAY }>")]
    pub max_age: Duration,
    #[serde(deserialize_with = "values::size")]
    pub max_size: u64,
    #[serde(deserialize_with = "values::duration::<_, 1000, 3600>")]
    pub segment_length: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Incidents {
    #[serde(deserialize_with = "values::switch")]
    pub enabled: bool,
    #[serde(deserialize_with = "values::client_wait")]
    pub client_wait: Option<Duration>,
    #[serde(deserialize_with = "values::threads")]
    pub stalled_threads: Option<f64>,
    #[serde(deserialize_with = "values::duration::<_, 30_000, { 30 * DAY }>")]
    pub usual_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    #[serde(deserialize_with = "values::count")]
    pub max_cgroups: usize,
    #[serde(deserialize_with = "values::duration::<_, 1000, DAY>")]
    pub expire_after: Duration,
    #[serde(deserialize_with = "values::path")]
    pub pod_logs: PathBuf,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, DEFAULT_PORT).into(),
            token_file: None,
            token_on_loopback: false,
            state_dir: DEFAULT_STATE_DIR.into(),
            rules: Vec::new(),
            program_rules: true,
            capture: Capture::default(),
            history: History::default(),
            incidents: Incidents::default(),
            metrics: Metrics::default(),
        }
    }
}

impl Default for Capture {
    fn default() -> Self {
        let live::Options { drain_every, threshold, exact, wakers, budget, .. } =
            live::Options::default();
        Self {
            pids: Vec::new(),
            names: Vec::new(),
            ports: Vec::new(),
            cgroups: Vec::new(),
            units: Vec::new(),
            kernel_threads: false,
            interval: drain_every,
            off_cpu_thresh: threshold,
            exact,
            wakers,
            budget: NonZeroU32::new(budget).unwrap_or(NonZeroU32::MIN),
            cpu_hz: DEFAULT_CPU_HZ,
            goroutine_budget: DEFAULT_GOROUTINE_BUDGET,
            map_entries: None,
        }
    }
}

impl Default for History {
    fn default() -> Self {
        let Limits { max_age, max_size, segment_length } = Limits::default();
        Self { enabled: true, max_age, max_size, segment_length }
    }
}

impl History {
    pub fn limits(&self) -> Limits {
        let Self { max_age, max_size, segment_length, .. } = *self;
        Limits { max_age, max_size, segment_length }
    }
}

impl Default for Incidents {
    fn default() -> Self {
        let usual_after = Duration::from_secs(3600);
        Self { enabled: true, client_wait: None, stalled_threads: None, usual_after }
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let expire_after = Duration::from_secs(300);
        Self { max_cgroups: 1000, expire_after, pod_logs: "/var/log/pods".into() }
    }
}

impl Config {
    /// Reads `file`, or else the default file if there is one.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let default = Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists());
        let Some(path) = file.or(default) else { return Ok(Self::default()) };
        let parsed = saved_text::read(path).and_then(|text| Self::parse(&text));
        let mut config = parsed.with_context(|| format!("cannot use {}", path.display()))?;
        let paths = [&mut config.state_dir, &mut config.metrics.pod_logs];
        for relative in paths.into_iter().chain(&mut config.token_file).chain(&mut config.rules) {
            *relative = path.with_file_name("").join(&relative);
        }
        Ok(config)
    }

    fn parse(text: &str) -> Result<Self> {
        Ok(saved_text::parse_toml(text)?.0)
    }
}

/// What the command line says. It outranks the file, at every reload.
#[derive(Clone, Debug)]
pub struct Flags {
    pub file: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub state_dir: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub scope: Scope,
}

/// A configuration with the files that it names read in.
pub struct Settings {
    pub config: Config,
    pub capture: live::Options,
    pub token: Option<String>,
    pub rules: Rules,
}

impl Settings {
    pub fn load(flags: &Flags) -> Result<Self> {
        let mut config = Config::load(flags.file.as_deref())?;
        config.listen = flags.listen.unwrap_or(config.listen);
        config.state_dir = flags.state_dir.clone().unwrap_or(config.state_dir);
        config.token_file = flags.token_file.clone().or(config.token_file);
        let token = config.token_file.as_deref().map(|path| {
            read_token(path).with_context(|| format!("cannot use the token {}", path.display()))
        });
        ensure!(
            token.is_some() || !config.token_on_loopback,
            "token_on_loopback is set, but there is no token; name one with token_file"
        );
        ensure!(
            config.state_dir.metadata().map_or(true, |found| found.is_dir()),
            "cannot keep history in {}: it is no directory; choose one with --state-dir",
            config.state_dir.display()
        );
        let capture = capture_options(config.capture.clone(), flags.scope.clone());
        let Scope { pids, names, ports, cgroups, units, kernel_threads, .. } =
            capture.scope.clone();
        config.capture =
            Capture { pids, names, ports, cgroups, units, kernel_threads, ..config.capture };
        let (token, rules) =
            (token.transpose()?, Rules::load(config.program_rules, &config.rules)?);
        Ok(Self { token, rules, capture, config })
    }

    /// The keys that differ from `running` and cannot change without a restart.
    pub fn fixed_changes(&self, running: &Self) -> Vec<&'static str> {
        let (new, old) = (&self.config, &running.config);
        [
            ("listen", new.listen != old.listen),
            ("state_dir", new.state_dir != old.state_dir),
            ("[capture]", self.capture != running.capture),
            ("history.enabled", new.history.enabled != old.history.enabled),
        ]
        .into_iter()
        .filter_map(|(key, changed)| changed.then_some(key))
        .collect()
    }
}

/// Any target among the flags replaces all of the file's.
fn capture_options(capture: Capture, mut scope: Scope) -> live::Options {
    if (Scope { kernel_threads: false, no_children: false, ..scope.clone() }) == Scope::default() {
        (scope.pids, scope.cgroups, scope.units) = (capture.pids, capture.cgroups, capture.units);
        (scope.names, scope.ports) = (capture.names, capture.ports);
    }
    scope.kernel_threads |= capture.kernel_threads;
    live::Options {
        scope,
        drain_every: capture.interval,
        longest_period: match capture.interval == Capture::default().interval {
            true => LONGEST_INTERVAL,
            false => capture.interval,
        },
        threshold: capture.off_cpu_thresh,
        exact: capture.exact,
        wakers: capture.wakers,
        budget: capture.budget.get(),
        cpu_hz: capture.cpu_hz,
        goroutine_budget: capture.goroutine_budget,
        map_entries: capture.map_entries,
        drop_admin: true,
        pace: live::Pace::Leisurely,
        ..live::Options::default()
    }
}

fn read_token(path: &Path) -> Result<String> {
    let token = saved_text::read(path)?.trim().to_owned();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "it must hold one word of ASCII, such as the output of `openssl rand -hex 32`"
    );
    if path.metadata()?.permissions().mode() & 0o004 != 0 {
        tracing::warn!("every user can read the token {}; chmod o-r it", path.display());
    }
    Ok(token)
}
