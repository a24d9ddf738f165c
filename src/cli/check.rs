//! `offcpud check`.

use super::output::Output;
use crate::capture::{Hook, Support};
use crate::live::{Live, Options, Scope};
use crate::model::{Pid, Tid};
use crate::target::{FoundRuntime, runtimes_in};
use std::process::ExitCode;

/// Says what this kernel and user allow, and which hooks recording would use
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo offcpud check\n  sudo offcpud check -p 1234")]
pub struct Args {
    /// Try this place to take stacks at [default: the best that the kernel has]
    #[arg(long)]
    hook: Option<Hook>,

    /// Also say which runtimes this process has, and whether their frames can be read
    #[arg(short, long)]
    pid: Option<u32>,
}

/// What the kernel accepted.
struct Trial {
    hooks: Vec<Hook>,
    walkers: Vec<&'static str>,
    kernel_addresses: bool,
}

/// Really starts a recording. Its only target is offcpud, which is never recorded.
fn try_recording(hook: Option<Hook>) -> anyhow::Result<Trial> {
    let scope = Scope { tids: vec![Tid(std::process::id())], ..Scope::default() };
    let mut live = Live::start(&Options { scope, hook, all_walkers: true, ..Options::default() })?;
    let trial = Trial {
        hooks: live.hooks.clone(),
        walkers: live.walkers.clone(),
        kernel_addresses: live.header.kernel.is_some(),
    };
    live.stop();
    while live.updates.blocking_recv().is_some() {}
    live.finish()?;
    Ok(trial)
}

fn either(condition: bool, yes: &str, no: &str) -> String {
    if condition { yes } else { no }.to_owned()
}

fn rows(support: &Support, trial: Option<&Trial>) -> Vec<(&'static str, String)> {
    let missing = support.missing_capabilities();
    let lacking = format!("missing {}", missing.join(" and "));
    let mut rows = vec![
        ("Kernel", support.release.clone()),
        ("BTF", either(support.has_btf(), "present", "missing")),
        ("Privileges", either(missing.is_empty(), "enough to load BPF programs", &lacking)),
    ];
    for (name, gain) in support.wanted_capabilities() {
        rows.push(("", format!("{name} would add {gain}")));
    }
    let Some(trial) = trial else {
        rows.extend(support.hooks.first().map(|hook| ("Stacks at", hook.place().to_owned())));
        return rows;
    };
    let when = match trial.hooks[..] {
        [Hook::SwitchOut] => "before every wait, which costs several µs a switch",
        _ => "after the wait, within a budget",
    };
    let places: Vec<_> = trial.hooks.iter().map(|hook| hook.place()).collect();
    let table = "no task storage, so a table for four times today's threads (16,384 at least)";
    let hidden = "hidden, so no kernel names and no wakers: add CAP_SYSLOG, with kptr_restrict < 2";
    rows.extend([
        ("Ledger at", "tp_btf/sched_switch, tp_btf/sched_waking".to_owned()),
        ("Stacks at", format!("{}: {when}", places.join(", or in a storm "))),
        ("Frames of", [&["native code"], &trial.walkers[..]].concat().join(", ")),
        ("Threads", either(support.task_storage, "in task storage, without limit", table)),
        ("Registers", either(support.task_pt_regs, "by bpf_task_pt_regs", "from the kernel stack")),
        ("Addresses", either(trial.kernel_addresses, "the kernel's are visible", hidden)),
    ]);
    rows
}

/// What becomes of a runtime's frames, given the walkers that the kernel has taken.
fn outlook(seen: Result<FoundRuntime, String>, walkers: &[&str]) -> String {
    let FoundRuntime { found, file, is_readable } = match seen {
        Ok(sighting) => sighting,
        Err(note) => return note,
    };
    let name = found.runtime.name;
    let version = found.interpreter.version().map(|it| format!(" {it}")).unwrap_or_default();
    let frames = match (walkers.contains(&name), is_readable) {
        (true, true) => "its frames can be read",
        (true, false) => "its memory is closed to offcpud, so threads that stay asleep lack frames",
        (false, true) => "its walker does not load, so only threads that stay asleep have frames",
        (false, false) => "its frames cannot be read",
    };
    format!("{name}{version} in {file}: {frames}")
}

fn runtime_rows(pid: Pid, walkers: &[&str]) -> anyhow::Result<Vec<(&'static str, String)>> {
    let mut lines: Vec<_> =
        runtimes_in(pid)?.into_iter().map(|seen| outlook(seen, walkers)).collect();
    if lines.is_empty() {
        lines.push(format!("none that offcpud knows in process {pid}, so its stacks are native"));
    }
    Ok(std::iter::once("Runtimes").chain(std::iter::repeat("")).zip(lines).collect())
}

/// Prints the findings, and fails as `record` would.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (support, trial) = (Support::probe(), try_recording(args.hook));
    let walkers = trial.as_ref().map_or(&[][..], |trial| &trial.walkers);
    let runtimes = args.pid.map(|pid| runtime_rows(Pid(pid), walkers)).transpose()?;
    Output::new(None, &[])?.write(|out| {
        for (label, finding) in
            rows(&support, trial.as_ref().ok()).iter().chain(runtimes.iter().flatten())
        {
            writeln!(out, "{label:<12}{finding}")?;
        }
        if trial.is_ok() { writeln!(out, "offcpud can record here.") } else { Ok(()) }
    })?;
    trial.map(|_| ExitCode::SUCCESS)
}
