//! JDKs, and the Java workloads.

use super::peers::fetched;
use super::process::{Process, stdout_of};
use super::repository;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const TOMCAT: &str =
    "/usr/share/java/tomcat10-embed-core.jar:/usr/share/java/jakarta-annotation-api.jar";

#[derive(Debug)]
pub struct Jdk {
    pub home: PathBuf,
    pub version: u32,
}

impl Jdk {
    pub fn debian() -> Self {
        let home = PathBuf::from("/usr/lib/jvm/default-java");
        let release = fs::read_to_string(home.join("release")).unwrap();
        let version = release.split_once("JAVA_VERSION=\"").unwrap().1.split(['.', '"']).next();
        Self { home, version: version.unwrap().parse().unwrap() }
    }

    /// The oldest and the newest, or those that `OFFCPUD_JDKS` lists.
    pub fn conda() -> Vec<Self> {
        let versions = std::env::var("OFFCPUD_JDKS").unwrap_or_else(|_| "8 25".to_owned());
        let fetch = |version| Self {
            home: fetched(&["conda", "openjdk", version]),
            version: version.parse().unwrap(),
        };
        versions.split_whitespace().map(fetch).collect()
    }

    pub fn tool(&self, name: &str) -> Command {
        Command::new(self.home.join("bin").join(name))
    }

    /// Runs `tests/workloads/CLASS.java`. The words of `line` are flags, the class and its arguments.
    pub fn command(&self, line: &str) -> Command {
        let class = line.split_whitespace().find(|word| !word.starts_with('-')).unwrap();
        let mut java = self.tool("java");
        java.arg("-cp").arg(format!("{}:{TOMCAT}", classes(class).display()));
        // Otherwise one that is killed leaves a file behind.
        java.arg("-XX:+PerfDisableSharedMem").args(line.split_whitespace());
        java
    }
}

/// A directory with the classes of a workload, which every version can run.
pub fn classes(class: &str) -> PathBuf {
    let source = repository(&format!("tests/workloads/{class}.java"));
    let mut hasher = DefaultHasher::new();
    fs::read(&source).unwrap().hash(&mut hasher);
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let directory = cache.join(format!("classes-{:016x}", hasher.finish()));
    if !directory.exists() {
        let staging = tempfile::tempdir_in(cache).unwrap();
        let mut javac = Jdk::debian().tool("javac");
        javac.args(["--release", "8", "-cp", TOMCAT, "-d"]).arg(staging.path());
        stdout_of(javac.arg(source));
        // It fails if another test has won the race.
        let renamed = fs::rename(staging.path(), &directory);
        assert!(directory.exists(), "{renamed:?}");
    }
    directory
}

/// The only child of a process, such as the first of a PID namespace.
pub fn child_of(process: &Process) -> u32 {
    let children = format!("/proc/{0}/task/{0}/children", process.pid());
    fs::read_to_string(children).unwrap().trim().parse().unwrap()
}

/// Overwrites the start of a JVM's table of fields, which it never reads itself.
pub fn spoil_vm_structs(pid: u32, bytes: &[u8]) {
    let hex = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let first = maps.lines().find(|line| line.ends_with("/libjvm.so")).unwrap();
    let symbols = stdout_of(Command::new("nm").arg("-D").arg(&first[first.find('/').unwrap()..]));
    let is_table = |line: &&str| line.split([' ', '@']).nth(2) == Some("gHotSpotVMStructs");
    let symbol = symbols.lines().find(is_table).unwrap();
    let address = hex(first.split('-').next().unwrap()) + hex(&symbol[..16]);
    let memory = fs::File::options().read(true).write(true).open(format!("/proc/{pid}/mem"));
    let (memory, mut table) = (memory.unwrap(), [0; 8]);
    memory.read_exact_at(&mut table, address).unwrap();
    memory.write_all_at(bytes, u64::from_ne_bytes(table)).unwrap();
}

/// `Shop.java` in Tomcat, on loopback.
pub struct Tomcat {
    pub process: Process,
    port: u16,
    _home: tempfile::TempDir,
}

impl Tomcat {
    pub fn start(jdk: &Jdk, flags: &str) -> Self {
        let home = super::scratch();
        let process = Process::spawn(jdk.command(&format!("{flags} Shop")).arg(home.path()));
        let port = process.await_stdout("ready").replace("ready ", "").parse().unwrap();
        Self { process, port, _home: home }
    }

    /// Places one order.
    pub fn order(&self) {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        stream.write_all(b"GET /orders?item=lamp HTTP/1.0\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    }
}
