//! Whether the daemon notices incidents, and nothing else. `docs/incidents.md` has the method, and
//! `tests/incidents/shift` the services.

use clap::Parser;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

/// Stages five incidents among healthy services, and fails unless the daemon opens each within 15 s,
/// with the right cause, and no other.
#[derive(Parser)]
struct Settings {
    /// At least 3m
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    length: Duration,
    /// Chooses the incidents' order and times, and the changes of load [default: any]
    #[arg(long)]
    seed: Option<u32>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> std::io::Result<()> {
    let Settings { length, seed, .. } = Settings::parse();
    Err(Command::new("/usr/bin/python3")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"))
        .args(["-B", "-m", "incidents.shift", "--offcpud", env!("CARGO_BIN_EXE_offcpud")])
        .arg(format!("--seconds={}", length.as_secs()))
        .args(seed.map(|seed| format!("--seed={seed}")))
        .exec())
}
