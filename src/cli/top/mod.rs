//! `offcpud top`.

mod cursor;
mod detail;
mod look;
mod recent;
mod screen;
mod table;

use super::input::RuleFiles;
use super::stops::Stops;
use super::targets::Targets;
use super::tuning::Tuning;
use super::{log, values};
use crate::analysis::{Graph, Profile, findings};
use crate::live::{Live, Options};
use crate::render::style::wants_colour;
use crate::render::{self, story::lead};
use anyhow::{Context, Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use recent::Recent;
use screen::{Grouping, Screen};
use std::io::{IsTerminal, stdout};
use std::process::ExitCode;
use std::time::Duration;
use tokio::sync::mpsc;

const EXAMPLES: &str = "\
Examples:
  offcpud top                                    every process, the most stalled first
  offcpud top -p 1234 --by thread                the threads of one process
  offcpud top --by cgroup --window 1m            cgroups, over the last minute";

/// Shows live who waits and why; Enter opens stacks and wakers
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// What the rows are at first
    #[arg(long, value_name = "KEY", default_value = "process", ignore_case = true)]
    by: Grouping,
    /// Count idle time in the bars and the order
    #[arg(long)]
    idle: bool,
    /// Show goroutines at first, instead of threads
    #[arg(long)]
    goroutines: bool,
    /// How often the figures change
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = values::span)]
    interval: Duration,
    /// How far back the figures reach
    #[arg(short, long, value_name = "TIME", default_value = "5s", value_parser = values::span)]
    window: Duration,
    #[command(flatten)]
    rules: RuleFiles,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    tuning: Tuning,
}

/// Runs until a key or a signal ends it, and leaves the terminal as it was.
pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        stdout().is_terminal(),
        "top needs a terminal; for a pipe or a file, use `offcpud trace` or `offcpud record`"
    );
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (rules, stops) = (args.rules.load()?, Stops::new()?);
        let mut live = Live::start(&Options {
            scope: args.targets.scope(),
            drain_every: args.interval,
            ..args.tuning.options()
        })?;
        let recent = Recent::new(live.header.clone(), rules, args.window);
        let screen = Screen::new(args.by, args.idle, args.goroutines, wants_colour(&stdout()));
        let held = log::Held::new();
        let mut terminal = ratatui::try_init().context("cannot set up the terminal")?;
        let shown = show(&mut terminal, screen, recent, &mut live, stops).await;
        // After a hang-up there is no terminal to restore, and `Terminal` would panic saying so.
        if terminal.show_cursor().is_err() {
            std::mem::forget(terminal);
        }
        let _ = ratatui::try_restore();
        drop(held);
        live.finish().and(shown).map(|()| ExitCode::SUCCESS)
    })
}

async fn show(
    terminal: &mut DefaultTerminal,
    mut screen: Screen,
    mut recent: Recent,
    live: &mut Live,
    mut stops: Stops,
) -> Result<()> {
    let (mut events, mut batch, mut profile) = (events()?, Vec::new(), recent.profile());
    let mut verdict = String::new();
    loop {
        if profile.view != screen.filter().view() {
            profile.filter(&screen.filter());
        }
        terminal.draw(|frame| screen.draw(frame, &profile, &verdict))?;
        loop {
            tokio::select! {
                received = live.updates.recv_many(&mut batch, 4096), if !screen.has_ended => {
                    screen.has_ended = received == 0;
                    let drained = recent.extend(batch.drain(..)) && !screen.is_paused;
                    if drained {
                        profile = recent.profile();
                        verdict = verdict_on(&profile);
                    }
                    if drained || screen.has_ended {
                        break;
                    }
                }
                event = events.recv() => match event {
                    Some(Event::Key(key)) if screen.press(key).is_break() => return Ok(()),
                    Some(_) => break,
                    None => return Ok(()),
                },
                () = stops.next() => return Ok(()),
            }
        }
    }
}

fn verdict_on(profile: &Profile) -> String {
    let (graph, options) =
        (Graph::new(profile), render::Options { addresses: true, ..Default::default() });
    lead(profile, &graph, &findings(profile, &graph), &options).sentences.join(" ")
}

/// Keys and changes of size. The thread that reads them ends with the process.
fn events() -> Result<mpsc::Receiver<Event>> {
    let (sender, receiver) = mpsc::channel(64);
    std::thread::Builder::new().name("keys".into()).spawn(move || {
        while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    })?;
    Ok(receiver)
}
