//! The distribution's servers, each on loopback in a scratch directory and a cgroup of its own.

use super::cgroup::Cgroup;
use super::daemon::Port;
use super::process::{Process, run, stdout_of, wrapped};
use super::{free_port, repository, scratch, wait_until};
use rustix::process::Signal;
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A running PostgreSQL with an empty database `postgres`.
pub struct Postgres {
    pub process: Process,
    pub cgroup: Cgroup,
    pub port: u16,
    _directory: TempDir,
}

impl Postgres {
    /// Starts it with these `name=value` settings, and waits until it takes connections.
    pub fn start(settings: &[&str]) -> Self {
        let (directory, cgroup, port) = (scratch(), Cgroup::v2(), free_port());
        stdout_of(Command::new("chown").arg("postgres:").arg(directory.path()));
        let as_postgres = |program: &str| {
            let mut command = Command::new(postgres_program(program));
            command.args(["-D", "data"]).current_dir(directory.path());
            let user = ["--reuid=postgres", "--regid=postgres", "--clear-groups"];
            wrapped(&[&["setpriv", "--pdeathsig=QUIT"], &user[..]].concat(), &command)
        };
        stdout_of(as_postgres("initdb").args(["--no-sync", "--auth=trust", "--locale=C"]));
        let mut server = as_postgres("postgres");
        server.args(["-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let process = Process::spawn(&mut cgroup.enclose(&server));
        process.await_stderr("ready to accept connections");
        Self { process, cgroup, port, _directory: directory }
    }

    /// A command for `psql` or `pgbench` that connects to it.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(postgres_program(program));
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").env("PGDATABASE", "postgres");
        command
    }
}

impl Drop for Postgres {
    /// An immediate shutdown, unlike a kill, releases its shared memory.
    fn drop(&mut self) {
        self.process.signal(Signal::QUIT);
        wait_until("PostgreSQL exits", || self.process.has_exited());
    }
}

fn postgres_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is not installed");
    let programs = versions.map(|version| version.unwrap().path().join("bin").join(name));
    programs.filter(|program| program.exists()).max().expect(name)
}

/// A running redis-server that takes no snapshots.
pub struct Redis {
    pub process: Process,
    pub cgroup: Cgroup,
    pub port: u16,
    _directory: TempDir,
}

impl Redis {
    /// Starts it with these further arguments, and waits until it answers.
    pub fn start(arguments: &[&str]) -> Self {
        // Not in /tmp, which may be in memory, where `fdatasync` would never wait.
        let directory = tempfile::tempdir_in(Path::new(env!("CARGO_TARGET_TMPDIR"))).unwrap();
        let (cgroup, port) = (Cgroup::v2(), free_port());
        let mut server = Command::new("setpriv");
        server.args(["--pdeathsig=KILL", "redis-server", "--bind", "127.0.0.1", "--save", ""]);
        server.args(["--port", &port.to_string()]).args(arguments).current_dir(directory.path());
        let process = Process::spawn(&mut cgroup.enclose(&server));
        process.await_stdout("Ready to accept connections");
        let redis = Self { process, cgroup, port, _directory: directory };
        let answers = || run(redis.client("redis-cli").arg("ping")).stdout.contains("PONG");
        wait_until("redis answers", answers);
        redis
    }

    /// A command for `redis-cli` or `redis-benchmark` that connects to it.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.args(["-h", "127.0.0.1", "-p", &self.port.to_string()]);
        command
    }
}

/// A running Prometheus.
pub struct Prometheus {
    pub http: Port,
    _process: Process,
    _directory: TempDir,
}

impl Prometheus {
    /// Starts it with this configuration, beside a copy of the shipped `rules.yml`.
    pub fn start(config: &str) -> Self {
        let (directory, http) = (scratch(), Port(free_port()));
        fs::write(directory.path().join("prometheus.yml"), config).unwrap();
        fs::copy(repository("deploy/prometheus/rules.yml"), directory.path().join("rules.yml"))
            .unwrap();
        let mut server = Command::new("prometheus");
        server.arg(format!("--web.listen-address=127.0.0.1:{}", http.0));
        server.args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
        let process = Process::spawn(server.current_dir(&directory));
        process.await_stderr("ready to receive");
        Self { http, _process: process, _directory: directory }
    }

    /// The time and the value of the first series that `expression` yields.
    #[track_caller]
    pub fn query(&self, expression: &str) -> Option<(f64, f64)> {
        let encoded: String = expression.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = self.http.get(&format!("/api/v1/query?query={encoded}")).bytes();
        let answer: serde_json::Value = serde_json::from_slice(&answer).unwrap();
        let value = &answer["data"]["result"][0]["value"];
        Some((value[0].as_f64()?, value[1].as_str()?.parse().ok()?))
    }
}

/// A running nginx with one worker and one page.
pub struct Nginx {
    pub process: Process,
    port: u16,
    _cgroup: Cgroup,
    _directory: TempDir,
}

impl Nginx {
    /// Starts it, and waits until it answers.
    pub fn start() -> Self {
        let (directory, cgroup, port) = (scratch(), Cgroup::v2(), free_port());
        let settings = format!(
            "daemon off; pid nginx.pid; events {{}}
             http {{ access_log off; server {{ listen 127.0.0.1:{port}; root .; }} }}"
        );
        fs::write(directory.path().join("nginx.conf"), settings).unwrap();
        fs::write(directory.path().join("index.html"), "hello").unwrap();
        let mut server = Command::new("/usr/sbin/nginx");
        server.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory.path());
        let process = Process::spawn(&mut cgroup.enclose(&server));
        wait_until("nginx listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        let nginx = Self { process, port, _cgroup: cgroup, _directory: directory };
        nginx.get();
        nginx
    }

    /// Fetches the page over a new connection.
    pub fn get(&self) {
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port)).unwrap();
        connection.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(connection).unwrap();
        assert!(answer.ends_with("hello"), "{answer}");
    }
}
