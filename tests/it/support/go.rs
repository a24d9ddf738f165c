//! Builds the programs in `tests/workloads/goroutines`, stripped.

use super::process::{Process, stdout_of};
use super::repository;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Once};

/// How a program is linked.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    /// With C code, and so by the system's linker.
    pub cgo: bool,
    pub pie: bool,
}

/// A Go toolchain.
pub struct Go {
    program: PathBuf,
    version: String,
}

impl Go {
    pub fn debian() -> Self {
        Self { program: "go".into(), version: "system".to_owned() }
    }

    /// conda-forge's, such as `1.26`.
    pub fn conda(version: &str) -> Self {
        let mut fetch = Command::new(repository("tests/tools/fetch"));
        let prefix = stdout_of(fetch.args(["conda", "go-nocgo", version]));
        Self { program: Path::new(prefix.trim()).join("go/bin/go"), version: version.to_owned() }
    }

    /// Go's own cache decides whether there is anything to do.
    pub fn build(&self, name: &str, how: Option<Build>) -> PathBuf {
        // Each build touches its output, which would look like a rewrite to a running recorder.
        static BUILT: Mutex<BTreeMap<PathBuf, Arc<Once>>> = Mutex::new(BTreeMap::new());
        let linking = how.map(|it| format!("-{}-{}", it.cgo, it.pie)).unwrap_or_default();
        let directory =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("go-{}{linking}", self.version));
        std::fs::create_dir_all(&directory).unwrap();
        let mut build = Command::new(&self.program);
        build.current_dir(repository("tests/workloads/goroutines"));
        build.args(["build", "-buildvcs=false", "-ldflags=-s -w", "-o"]).arg(&directory);
        build.env_remove("GOROOT").env("GOTOOLCHAIN", "local").env("CC", "gcc");
        if let Some(Build { cgo, pie }) = how {
            build
                .env("CGO_ENABLED", if cgo { "1" } else { "0" })
                .args(pie.then_some("-buildmode=pie"));
        }
        let once =
            BUILT.lock().unwrap().entry(directory.join(name)).or_insert(Once::new().into()).clone();
        once.call_once(|| drop(stdout_of(build.arg(format!("./{name}")))));
        directory.join(name)
    }
}

/// A command for one of them, as Debian's Go builds it by default.
pub fn go_workload(name: &str) -> Command {
    Command::new(Go::debian().build(name, None))
}

/// Starts one, and gives the words after its `ready`.
pub fn start(command: &mut Command) -> (Process, Vec<String>) {
    let process = Process::spawn(command);
    let words =
        process.await_stdout("ready").split_whitespace().skip(1).map(str::to_owned).collect();
    (process, words)
}
