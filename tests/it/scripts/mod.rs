//! Frames of PHP, Ruby and JavaScript from unmodified runtimes.
//!
//! Each has a script of scenes in `tests/workloads`. A scene prints the runtime's own backtrace of
//! the place where it waits or runs, as `trace` and frames in the folded format, and then `ready`.

mod node;
mod php;
mod ruby;

use crate::support::folded::{Folded, Line};
use crate::support::offcpud::{Recorder, Recording, offcpud};
use crate::support::peers::fetched;
use crate::support::process::{Process, in_pid_namespace, run, stdout_of, wrapped};
use crate::support::{repository, scratch};
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

/// A runtime as it is installed.
#[derive(Clone, Debug)]
struct Installed {
    /// The program and its flags.
    line: Vec<String>,
    /// The root of its container, if it has one.
    root: Option<PathBuf>,
}

impl Installed {
    fn system(program: &str) -> Self {
        Self { line: vec![program.to_owned()], root: None }
    }

    fn conda(package: &str, version: &str, program: &str) -> Self {
        let program = fetched(&["conda", package, version]).join("bin").join(program);
        Self::system(program.to_str().unwrap())
    }

    /// A Debian suite's package, in a container of nothing else.
    fn debian(suite: &str, package: &str, program: &str) -> Self {
        let root = fetched(&["tree", suite, "amd64", package]);
        let loaders =
            ["lib", "usr/lib"].map(|it| format!("{it}/x86_64-linux-gnu/ld-linux-x86-64.so.2"));
        let loader = loaders.iter().find(|loader| root.join(loader).exists()).unwrap();
        Self { line: vec![format!("/{loader}"), format!("/usr/bin/{program}")], root: Some(root) }
    }

    fn with(&self, flags: &str) -> Self {
        let flags = flags.split_whitespace().map(str::to_owned);
        Self { line: self.line.iter().cloned().chain(flags).collect(), root: self.root.clone() }
    }

    fn scene(&self, script: &str, name: &str) -> Command {
        let workloads = repository("tests/workloads");
        let Some(root) = &self.root else {
            let mut command = Command::new(&self.line[0]);
            command.args(&self.line[1..]).arg(workloads.join(script)).arg(name);
            return command;
        };
        let enter = r#"mount --bind "$0" "$1/usr/share/doc" && exec chroot "$@""#;
        let mut command = Command::new("sh");
        command.args(["-c", enter]).args([&workloads, root]).args(&self.line);
        in_pid_namespace(command.arg(format!("/usr/share/doc/{script}")).arg(name))
    }
}

/// A recording of a scene, and the backtraces that the scene printed.
struct Watched {
    recording: Recording,
    traces: Vec<Vec<String>>,
}

fn start(command: &mut Command) -> Process {
    let process = Process::spawn(command);
    process.await_stdout("ready");
    process
}

/// The first moments lack the runtime's frames, and on a busy machine they are many.
fn watch(command: &mut Command) -> Watched {
    let process = start(command);
    let recording = Recorder::attach(&process, &["-d", "1s"]).finish();
    let stdout = process.stdout();
    let traces = stdout.lines().filter_map(|line| line.strip_prefix("trace "));
    let traces = traces.map(|trace| trace.split(';').map(str::to_owned).collect()).collect();
    Watched { recording, traces }
}

fn has_line(frame: &&str) -> bool {
    let line = frame.strip_suffix(')').and_then(|frame| frame.rsplit_once(':'));
    line.is_some_and(|(_, line)| line.parse::<u32>().is_ok())
}

/// Whether a stack has all of a trace's frames in order, and no others with a line. Those without
/// one look like native frames.
fn follows(stack: &Line, trace: &[String]) -> bool {
    let (ours, theirs) = (stack.user(), trace.iter().map(String::as_str));
    let mut rest = ours.iter();
    theirs.clone().all(|frame| rest.any(|own| *own == frame))
        && theirs.filter(has_line).eq(ours.iter().copied().filter(has_line))
}

fn scripted(folded: &Folded) -> Folded {
    folded.filter(|line| line.user().iter().any(has_line))
}

impl Watched {
    /// Asserts that each trace has a thread's worth of waits, and that hardly any have other frames.
    #[track_caller]
    fn assert_waits_follow_the_traces(&self, count: usize) -> Folded {
        let folded = self.recording.folded();
        assert_eq!(self.traces.len(), count);
        for trace in &self.traces {
            let time = folded.filter(|line| follows(line, trace)).total();
            assert!(time.as_millis() > 300, "{time:?} follow {}\n{folded}", trace.join(";"));
        }
        let following = folded.filter(|line| self.traces.iter().any(|trace| follows(line, trace)));
        assert!(following.total() > scripted(&folded).total().mul_f64(0.9), "{folded}");
        following
    }

    /// Asserts that running time stands under these functions, the outermost first.
    #[track_caller]
    fn assert_runs_in(&self, functions: &[&str]) {
        let folded = Folded::parse(&self.recording.report(&["--format", "folded", "--on-cpu"]));
        let inside = folded.filter(|line| {
            let mut rest = line.frames.iter();
            functions.iter().all(|name| rest.any(|frame| frame.starts_with(&format!("{name} ("))))
        });
        let least = scripted(&folded).total().mul_f64(0.9).max(folded.total() / 3);
        assert!(inside.total() > least, "{folded}");
    }
}

/// The reason and verdict of the longest wait under a function, as `lock stall`.
#[track_caller]
fn class_under(recording: &Recording, function: &str) -> String {
    let report = recording.json(&["--idle", "--grep", function]);
    let row = &report["rows"][0];
    let word = |value: &Value| value.as_str().unwrap_or_else(|| panic!("{report:#}")).to_owned();
    format!("{} {}", word(&row["reason"]), word(&row["verdict"]))
}

/// The frames that stand just outside of these.
fn runners<'a>(stack: &'a Line, functions: &[&str]) -> Vec<&'a str> {
    let frames = stack.user();
    let runner = |name: &&str| {
        let at = frames.iter().position(|frame| frame.starts_with(&format!("{name} (")));
        frames[at.unwrap_or_else(|| panic!("no {name} in {frames:#?}")) - 1]
    };
    functions.iter().map(runner).collect()
}

/// What `offcpud check` says of a process's runtimes.
fn checked(process: &Process) -> String {
    let rows = stdout_of(&mut offcpud(&["check", "-p", &process.pid().to_string()]));
    rows.lines().find_map(|row| row.strip_prefix("Runtimes")).expect(&rows).trim().to_owned()
}

#[test]
fn a_waker_in_a_pid_namespace_of_its_own_has_its_frames() {
    for (program, script) in [("php", "scenes.php"), ("ruby", "scenes.rb"), ("node", "scenes.js")] {
        let scene = Installed::system(program).scene(script, "feeds");
        let piped = wrapped(&["sh", "-c", r#""$@" | cat"#, "sh"], &scene);
        let recording = watch(&mut in_pid_namespace(&piped)).recording;
        let reads =
            Folded::parse(&recording.report(&["--format", "folded", "--wakers"])).thread("cat");
        let fed =
            reads.filter(|line| line.frames.iter().any(|it| it.starts_with("feeds (scenes.")));
        assert!(fed.total().as_millis() > 300, "{reads}");
    }
}

/// Asserts that a scene's eight scripts, which nap in turn, each have their share of the naps.
#[track_caller]
fn assert_scripts_keep_their_names(scene: &mut Command, name: fn(usize) -> String) -> Folded {
    let folded = Recorder::attach(&start(scene), &["-d", "3s"]).finish().folded();
    let time_in = |script| {
        let name = name(script);
        folded.filter(|line| line.user().iter().any(|frame| frame.contains(&name))).total()
    };
    let mut times: Vec<_> = (0..8).map(time_in).collect();
    times.sort();
    assert!(times[0] > times[7] / 10, "{times:?}\n{folded}");
    folded
}

#[test]
fn a_runtime_is_found_under_any_file_name() {
    for (program, script) in [("php", "scenes.php"), ("ruby", "scenes.rb"), ("node", "scenes.js")] {
        let usual = start(&mut Installed::system(program).scene(script, "sleeps"));
        let said = checked(&usual);
        let file = said.split_once(" in ").and_then(|it| it.1.split_once(':')).expect(&said).0;
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", usual.pid())).unwrap();
        let path = maps.split_whitespace().find(|it| it.ends_with(&format!("/{file}"))).unwrap();
        let directory = scratch();
        let copy = directory.path().join("myapp").display().to_string();
        stdout_of(Command::new("cp").args([path, &copy]));
        let renamed = match file.starts_with("lib") {
            true => Installed::system("env").with(&format!("LD_PRELOAD={copy} {program}")),
            false => Installed::system(&copy),
        };
        let renamed = start(&mut renamed.scene(script, "sleeps"));
        assert_eq!(checked(&renamed), said.replace(file, "myapp"));
        let folded = Recorder::attach(&renamed, &["-d", "1s"]).finish().folded();
        assert!(!scripted(&folded).lines.is_empty(), "{folded}");
    }
}

#[test]
fn check_says_when_a_process_has_no_runtime_or_does_not_exist() {
    let process = start(Command::new("sh").args(["-c", "echo ready; read line"]));
    assert!(checked(&process).starts_with("none that offcpud knows"));
    run(&mut offcpud(&["check", "-p", "4294967295"])).failed_saying(&["no process 4294967295"]);
}
