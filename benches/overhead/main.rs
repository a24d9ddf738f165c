//! What recording costs, beside libbpf-tools' offcputime. `docs/performance.md` has the method.

mod gate;
mod guest;
mod hooks;
mod meter;
mod pingpong;
mod placement;
mod profiler;
mod requests;
mod sampler;
mod series;
mod servers;
#[path = "../../tests/it/support/mod.rs"]
pub mod support;

use clap::{Parser, ValueEnum};
use pingpong::Table;
use profiler::Profiler;
use series::Series;
use std::process::Command;
use std::time::{Duration, Instant};
use support::allowed_cpus;
use support::java::Jdk;
use support::offcpud::Recorder;
use support::process::{Process, wrapped};
use support::workload::{Workload, workload};

/// Measures what recording costs. OFFCPUD_BIN names another binary to measure.
#[derive(Parser)]
struct Settings {
    /// The cases to run [default: all]
    cases: Vec<Case>,
    /// How often each profiler takes its turn
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of one turn. The default has one of offcpud's drains in it
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    turn: Duration,
    /// How long a server is recorded before a turn. The default outlasts offcpud's first period
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    settle: Duration,
    /// The profilers to set beside a run without any
    #[arg(long, value_delimiter = ',')]
    #[arg(default_value = "empty,offcpud,offcputime")]
    profilers: Vec<Profiler>,
    /// How many connections pgbench has, in each of its runs
    #[arg(long, value_delimiter = ',', default_value = "4,32")]
    connections: Vec<u8>,
    /// Have the kernel count BPF run time, which makes every program dearer
    #[arg(long)]
    run_time: bool,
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
    /// The same in Java
    Java,
    /// The first, while another process is the target
    OutOfScope,
    /// The same for the hooks alone, which come and go once a second
    Hooks,
    /// The first, among many threads and cgroups
    Scale,
    /// The first, on every CPU at once
    Cores,
    /// The first, in instructions, on Linux 6.1 under emulation
    Guest,
    /// The CPU time of a request to Redis
    Redis,
    /// The same for PostgreSQL
    Pgbench,
    /// A sample of a running thread
    Sampler,
    /// The time until recording begins
    Start,
    /// The time to finish a file of 100,000 distinct stacks
    Stop,
    /// 500 short processes a second
    Spawn,
    /// Whole stacks in the distribution's servers
    Servers,
}

const NO_FRAME_POINTERS: &[&str] = &["-fomit-frame-pointer"];

fn main() {
    let settings = Settings::parse();
    let cases = if settings.cases.is_empty() { Case::value_variants() } else { &settings.cases };
    println!("Medians of {} interleaved rounds, with 95% intervals.", settings.rounds);
    let _counting = settings.run_time.then(meter::count_run_time);
    let in_c = || workload("pingpong");
    for case in cases {
        println!("\n{}", case.to_possible_value().unwrap().get_help().unwrap());
        match case {
            Case::Fp => pingpong::compare(&settings, Table::on_one_cpu(&in_c), None),
            Case::NoFp => {
                let built = Workload::new("pingpong.c").flags(NO_FRAME_POINTERS).build();
                pingpong::compare(&settings, Table::on_one_cpu(&|| Command::new(&built)), None);
            }
            Case::Python => {
                let script = support::repository("tests/workloads/pingpong.py");
                let python = || wrapped(&["/usr/bin/python3"], &Command::new(&script));
                pingpong::compare(&settings, Table::on_one_cpu(&python), None);
            }
            Case::Java => {
                // The table adds the CPU as the last argument.
                let pin = ["sh", "-c", r#"for cpu; do :; done; exec taskset -c "$cpu" "$@""#, "sh"];
                let java = || wrapped(&pin, &Jdk::debian().command("PingPong"));
                pingpong::compare(&settings, Table::on_one_cpu(&java), None);
            }
            Case::OutOfScope => {
                pingpong::compare(&settings, Table::on_one_cpu(&in_c), Some(&idle_process()));
            }
            Case::Hooks => hooks::compare(&settings),
            Case::Scale => pingpong::scale(&settings),
            Case::Cores => pingpong::compare(&settings, Table::on(allowed_cpus(), &in_c), None),
            Case::Guest => guest::count_instructions(),
            Case::Redis => requests::of_redis(&settings),
            Case::Pgbench => requests::of_postgres(&settings),
            Case::Sampler => sampler::measure(&settings),
            Case::Start => start(&settings),
            Case::Stop => stop(&settings),
            Case::Spawn => spawn(&settings),
            Case::Servers => servers::compare(&settings),
        }
    }
}

impl Settings {
    /// No profiler first.
    fn profilers(&self) -> Vec<Profiler> {
        let chosen = self.profilers.iter().copied().filter(|profiler| profiler.is_at_hand());
        std::iter::once(Profiler::None).chain(chosen).collect()
    }

    /// Whose turn it is, round after round. They rotate, so that none always follows the same other.
    fn turns(&self, contenders: usize) -> impl Iterator<Item = usize> {
        let round = move |round| (0..contenders).map(move |turn| (turn + round) % contenders);
        (0..self.rounds as usize).flat_map(round)
    }

    fn flags(&self) -> Vec<&str> {
        self.flag.iter().map(String::as_str).collect()
    }

    fn turn_argument(&self) -> String {
        self.turn.as_millis().to_string()
    }
}

fn idle_process() -> Process {
    Process::spawn(workload("sleeper").args(["36000", "200"]))
}

/// The numbers after the first word of a workload's line.
fn numbers(line: &str) -> [f64; 2] {
    let numbers: Vec<_> = line.split(' ').skip(1).map(|word| word.parse().unwrap()).collect();
    numbers.try_into().unwrap()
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

fn stop(settings: &Settings) {
    const STACKS: &str = "100000";
    let all_in_the_kernel = ["--drain-interval", "1h", "--map-entries", "200000"];
    for (name, more) in [("drained as usual", &[][..]), ("all at the stop", &all_in_the_kernel)] {
        let mut milliseconds = Series::default();
        for _ in 0..settings.rounds {
            // The shell stays, or the recording would end with the workload.
            let script = r#"read go; "$@"; echo done; read go"#;
            let mut forest = workload("forest");
            let forest = forest.args([STACKS, STACKS]);
            let mut shell = Process::spawn(&mut wrapped(&["sh", "-c", script, "sh"], forest));
            let flags = [&settings.flags(), more, &["--exact", "--buffer-size", "16384"]].concat();
            let recorder = Recorder::attach(&shell, &flags);
            shell.go();
            shell.await_stdout("done");
            let asked = Instant::now();
            let recording = recorder.stop();
            milliseconds.push(asked.elapsed().as_secs_f64() * 1e3);
            let stacks = recording.folded().lines.len();
            assert!(stacks >= 99_000, "only {stacks} stacks");
        }
        println!("  ms from SIGINT to exit, {name:<18} {milliseconds:.0}");
    }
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
            let attached = profiler.attach(&[spawner.pid()], &settings.flags());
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
