//! Builds the programs in `tests/workloads`, and reads what they measured of themselves.

use super::process::stdout_of;
use super::repository;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// One way to build one source file.
#[derive(Clone, Debug, Hash)]
pub struct Workload {
    source: PathBuf,
    compiler: String,
    flags: Vec<String>,
    name: String,
}

/// A command for `tests/workloads/NAME.c`, built the default way. A guest has it ready-built.
pub fn workload(name: &str) -> Command {
    if super::guest::is_inside() {
        return Command::new(format!("/workloads/{name}"));
    }
    Command::new(Workload::new(&format!("{name}.c")).build())
}

impl Workload {
    /// A `.c`, `.cpp`, `.rs` or `.go` file in `tests/workloads`, optimized and with symbols.
    /// C and C++ have frame pointers unless a later flag says otherwise.
    pub fn new(file: &str) -> Self {
        const C: &str = "-O2 -Wall -Wextra -Werror -pthread -fno-omit-frame-pointer \
                         -fno-optimize-sibling-calls";
        let source = repository("tests/workloads").join(file);
        let (compiler, flags) = match source.extension().and_then(|text| text.to_str()) {
            Some("c") => ("gcc", C),
            Some("cpp" | "cc") => ("g++", C),
            Some("rs") => ("rustc", "--edition=2024 -O"),
            Some("go") => ("go", "build"),
            _ => panic!("no compiler is known for {file}"),
        };
        let name = source.file_stem().unwrap().to_str().unwrap().to_owned();
        let flags = flags.split_whitespace().map(str::to_owned).collect();
        Self { source, compiler: compiler.to_owned(), flags, name }
    }

    /// Uses another compiler, such as `clang` or `musl-gcc`.
    pub fn compiler(mut self, compiler: &str) -> Self {
        self.compiler = compiler.to_owned();
        self
    }

    /// Adds flags after the default ones.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|&flag| flag.to_owned()));
        self
    }

    /// Names the output, and so the process. The default is the source's stem.
    pub fn named(mut self, name: &str) -> Self {
        self.name = name.to_owned();
        self
    }

    /// The binary, which other tests share: copy it before changing it.
    pub fn build(&self) -> PathBuf {
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("workloads");
        let directory = cache.join(format!("{:016x}", self.fingerprint()));
        let binary = directory.join(&self.name);
        if !binary.exists() {
            fs::create_dir_all(&directory).unwrap();
            let staging = tempfile::tempdir_in(&directory).unwrap();
            let fresh = staging.path().join(&self.name);
            let mut compile = Command::new(&self.compiler);
            stdout_of(compile.args(&self.flags).arg("-o").arg(&fresh).arg(&self.source));
            // A link fails if another test won the race, where a rename would replace its binary.
            let linked = fs::hard_link(&fresh, &binary);
            assert!(binary.exists(), "{}: {linked:?}", binary.display());
        }
        binary
    }

    fn fingerprint(&self) -> u64 {
        let directory = self.source.parent().unwrap();
        let mut inputs: Vec<_> = [repository("tests/workloads").as_path(), directory]
            .iter()
            .flat_map(|directory| fs::read_dir(directory).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "h"))
            .chain([self.source.clone()])
            .collect();
        inputs.sort();
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        for input in inputs {
            let text = fs::read(&input).unwrap_or_else(|error| panic!("{input:?}: {error}"));
            text.hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// What one `stopwatch_print` of `waits.h` reported.
#[derive(Clone, Debug)]
pub struct Measured {
    pub label: String,
    pub pid: u32,
    pub tid: u32,
    /// Wall time minus the thread's CPU time.
    pub waited: Duration,
    /// Context switches, voluntary or not.
    pub switches: u64,
}

impl Measured {
    /// Every measurement in a workload's output.
    pub fn all(stdout: &str) -> Vec<Self> {
        stdout.lines().filter_map(|line| line.strip_prefix("waited ")).map(Self::parse).collect()
    }

    /// The one measurement with this label.
    #[track_caller]
    pub fn labelled(stdout: &str, label: &str) -> Self {
        let mut found = Self::all(stdout);
        found.retain(|measured| measured.label == label);
        assert_eq!(found.len(), 1, "measurements labelled {label} in:\n{stdout}");
        found.remove(0)
    }

    fn parse(line: &str) -> Self {
        let [pid, tid, nanoseconds, switches, label] = line.splitn(5, ' ').collect::<Vec<_>>()[..]
        else {
            panic!("not a measurement: {line}");
        };
        Self {
            label: label.to_owned(),
            pid: pid.parse().unwrap(),
            tid: tid.parse().unwrap(),
            waited: Duration::from_nanos(nanoseconds.parse().unwrap()),
            switches: switches.parse().unwrap(),
        }
    }
}
