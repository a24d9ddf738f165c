//! What recording costs, beside libbpf-tools' offcputime. `docs/performance.md` has the method.

mod profiler;
mod series;
mod servers;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use clap::{Parser, ValueEnum};
use profiler::Profiler;
use series::Series;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use support::offcpud::Recorder;
use support::process::Process;
use support::workload::{Workload, workload};

/// Measures what recording costs. OFFCPUD_BIN names another binary to measure.
#[derive(Parser)]
struct Settings {
    /// The cases to run [default: all]
    cases: Vec<Case>,
    /// How often each profiler takes its turn
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of one turn
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    turn: Duration,
    /// The profilers to set beside a run without any
    #[arg(long, value_delimiter = ',', default_value = "offcpud,exact,offcputime")]
    profilers: Vec<Profiler>,
    /// A further flag for `offcpud record`
    #[arg(long, allow_hyphen_values = true)]
    flag: Vec<String>,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// A pipe ping-pong with frame pointers
    Fp,
    /// The same without
    NoFp,
    /// The same in Python
    Python,
    /// The first, while another process is the target
    OutOfScope,
    /// The time until recording begins
    Start,
    /// 500 short processes a second
    Spawn,
    /// Whole stacks in the distribution's servers
    Servers,
}

const NO_FRAME_POINTERS: &[&str] = &["-fomit-frame-pointer"];

fn main() {
    let settings = Settings::parse();
    let cases = if settings.cases.is_empty() { Case::value_variants() } else { &settings.cases };
    println!("Medians of {} interleaved rounds, with their range.", settings.rounds);
    for case in cases {
        println!("\n{}", case.to_possible_value().unwrap().get_help().unwrap());
        match case {
            Case::Fp => ping_pong(&settings, &in_c(&[]), None),
            Case::NoFp => ping_pong(&settings, &in_c(NO_FRAME_POINTERS), None),
            Case::Python => {
                let script = support::repository("tests/workloads/pingpong.py");
                ping_pong(&settings, &["/usr/bin/python3".into(), script], None);
            }
            Case::OutOfScope => ping_pong(&settings, &in_c(&[]), Some(&idle_process())),
            Case::Start => start(&settings),
            Case::Spawn => spawn(&settings),
            Case::Servers => servers::compare(&settings),
        }
    }
}

impl Settings {
    fn flags(&self) -> Vec<&str> {
        self.flag.iter().map(String::as_str).collect()
    }

    fn turn_argument(&self) -> String {
        self.turn.as_millis().to_string()
    }
}

fn idle_process() -> Process {
    Process::spawn(workload("sleeper").args(["1", "3600000"]))
}

/// The numbers after the first word of a workload's line.
fn numbers(line: &str) -> [f64; 2] {
    let numbers: Vec<_> = line.split(' ').skip(1).map(|word| word.parse().unwrap()).collect();
    numbers.try_into().unwrap()
}

fn in_c(compiler_flags: &[&str]) -> [PathBuf; 1] {
    [Workload::new("pingpong.c").flags(compiler_flags).build()]
}

fn ping_pong(settings: &Settings, program: &[PathBuf], other_target: Option<&Process>) {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let profilers = [&[Profiler::None], &settings.profilers[..]].concat();
    let mut totals = vec![Series::default(); profilers.len()];
    let mut user_space = totals.clone();

    for round in 0..settings.rounds as usize {
        // Rotated, so that no profiler always runs in the wake of the same other.
        for index in (0..profilers.len()).map(|turn| (turn + round) % profilers.len()) {
            let arguments = [settings.turn_argument(), cpu.to_string()];
            let mut players =
                Process::spawn(Command::new(&program[0]).args(&program[1..]).args(arguments));
            players.await_stdout("ready");
            let target = other_target.unwrap_or(&players);
            let attached = profilers[index].attach(target, &settings.flags());
            players.go();
            let [nanoseconds, switches] = numbers(&players.await_stdout("cost"));
            let outcome = attached.stop();
            if other_target.is_none() && profilers[index] != Profiler::None {
                assert!(
                    outcome.output.contains("pipe_read"),
                    "it saw no wait:\n{}",
                    outcome.output
                );
            }
            let own = outcome.cpu.as_nanos() as f64;
            totals[index].push((nanoseconds + own) / switches / 1e3);
            user_space[index].push(own / switches / 1e3);
        }
    }

    let added: Vec<_> = totals.iter().map(|total| total.minus(&totals[0])).collect();
    let peer = profilers.iter().position(|&profiler| profiler == Profiler::Offcputime);
    // Out of scope, that would be noise over noise.
    let peer = peer.filter(|_| other_target.is_none());
    let row = |cells: [&dyn std::fmt::Display; 5]| {
        let [name, total, added, own, ratio] = cells.map(ToString::to_string);
        println!("  {name:<16} {total:<22} {added:<24} {own:<22} {ratio}");
    };
    row([&"", &"µs a switch", &"added", &"of it in user space", &"added ÷ offcputime's"]);
    row([&profilers[0], &format!("{:.2}", totals[0]), &"", &"", &""]);
    for index in 1..profilers.len() {
        let ratio = peer.map(|peer| format!("{:.3}", added[index].over(&added[peer])));
        row([
            &profilers[index],
            &format!("{:.2}", totals[index]),
            &format!("{:.2}", added[index]),
            &format!("{:.2}", user_space[index]),
            &ratio.unwrap_or_default(),
        ]);
    }
}

fn start(settings: &Settings) {
    let target = idle_process();
    let (mut milliseconds, mut cpu) = (Series::default(), Series::default());
    for _ in 0..settings.rounds {
        let launched = Instant::now();
        let recorder = Recorder::attach(&target, &settings.flags());
        milliseconds.push(launched.elapsed().as_secs_f64() * 1e3);
        cpu.push(profiler::cpu_time(&recorder.process).as_secs_f64() * 1e3);
        recorder.stop();
    }
    println!("  ms from the command to \"Recording\"   {milliseconds:.0}");
    println!("  ms of CPU time until then            {cpu:.0}");
}

fn spawn(settings: &Settings) {
    let child = Workload::new("sleeper.c").flags(NO_FRAME_POINTERS).build();
    let [mut bare, mut recorded, mut own, mut whole] = std::array::from_fn(|_| Series::default());
    for _ in 0..settings.rounds {
        for profiler in [Profiler::None, Profiler::Offcpud] {
            let mut spawner = workload("spawner");
            spawner.args(["500", &settings.turn_argument()]).arg(&child).args(["1", "5"]);
            let mut spawner = Process::spawn(&mut spawner);
            spawner.await_stdout("ready");
            let attached = profiler.attach(&spawner, &settings.flags());
            spawner.go();
            let [count, nanoseconds] = numbers(&spawner.await_stdout("started"));
            let outcome = attached.stop();
            if profiler == Profiler::None {
                bare.push(nanoseconds / count / 1e3);
                continue;
            }
            recorded.push(nanoseconds / count / 1e3);
            own.push(outcome.cpu.as_secs_f64() / count * 1e6);
            let children = support::folded::Folded::parse(&outcome.output).thread("sleeper");
            // Before `main`, the entry point is the dynamic loader's and may have no name.
            let complete = children.filter(|line| !line.frames[0].starts_with('['));
            whole.push(100.0 * complete.total().div_duration_f64(children.total()));
        }
    }
    println!("  CPU µs a process, no profiler     {bare:.0}");
    println!("  added to that by offcpud          {:.0}", recorded.minus(&bare));
    println!("  offcpud's own, in user space      {own:.0}");
    println!("  % of their time in whole stacks   {whole:.2}");
}
