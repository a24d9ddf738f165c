//! A running `offcpud serve`, and a plain HTTP client for loopback.

use super::folded::Folded;
use super::offcpud::offcpud;
use super::process::Process;
use super::{PATIENCE, scratch, wait_until};
use rustix::process::Signal;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A server on a loopback port.
#[derive(Clone, Copy)]
pub struct Port(pub u16);

/// What it answered.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub body: Vec<u8>,
}

impl Port {
    pub fn connect(self) -> std::io::Result<TcpStream> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.0))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(stream)
    }

    /// Sends a request, and leaves the answer to [`Answer::read`]. HTTP/1.0 gets no chunks.
    #[track_caller]
    pub fn send(self, target: &str, headers: &[&str]) -> TcpStream {
        let has_host = headers.iter().any(|header| header.starts_with("Host:"));
        let host = if has_host { "" } else { "Host: localhost\r\n" };
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        let mut stream = self.connect().unwrap();
        let request = format!("GET {target} HTTP/1.0\r\n{host}{headers}\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    #[track_caller]
    pub fn get_with(self, target: &str, headers: &[&str]) -> Answer {
        Answer::read(self.send(target, headers))
    }

    #[track_caller]
    pub fn get(self, target: &str) -> Answer {
        self.get_with(target, &[])
    }

    /// The sum of the series on `/metrics` of this name that have all these `key="value"` labels.
    #[track_caller]
    pub fn metric(self, name: &str, labels: &[&str]) -> f64 {
        let page = self.get("/metrics").text();
        let named = page.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series = named.filter(|line| labels.iter().all(|label| line.contains(label)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// `/profile` as folded stacks.
    #[track_caller]
    pub fn folded(self, query: &str) -> Folded {
        Folded::parse(&self.get(&format!("/profile?format=folded&{query}")).text())
    }

    pub fn await_ready(self) {
        wait_until("it is ready", || self.connect().is_ok() && self.get("/readyz").status == 200);
    }
}

impl Answer {
    #[track_caller]
    pub fn read(mut stream: TcpStream) -> Self {
        let mut all = Vec::new();
        stream.read_to_end(&mut all).unwrap();
        let head = all.windows(4).position(|bytes| bytes == b"\r\n\r\n").expect("an HTTP answer");
        let status = String::from_utf8_lossy(&all[9..12]).parse().unwrap();
        Self { status, body: all.split_off(head + 4) }
    }

    /// The body of a success.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!(self.status, 200, "{}", String::from_utf8_lossy(&self.body));
        self.body
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// Asserts this status, and a message with these words.
    #[track_caller]
    pub fn refused(self, status: u16, words: &str) {
        let message = String::from_utf8_lossy(&self.body);
        assert!(self.status == status && message.contains(words), "{}: {message}", self.status);
    }
}

/// A daemon's configuration file and state directory, which outlive it.
pub struct Home(TempDir);

impl Home {
    pub fn new(config: &str) -> Self {
        let home = Self(scratch());
        home.configure(config);
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn configure(&self, config: &str) {
        std::fs::write(self.path("offcpud.toml"), config).unwrap();
    }

    /// `offcpud serve FLAGS` on a free loopback port, unless they name an address.
    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = offcpud(&["serve"]);
        command.arg("--config").arg(self.path("offcpud.toml"));
        command.arg("--state-dir").arg(self.path("state"));
        if !flags.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(flags);
        command
    }

    /// Starts a daemon that watches one process.
    #[track_caller]
    pub fn watch(&self, target: &Process) -> Daemon {
        Daemon::start(&mut self.command(&["-p", &target.pid().to_string()]))
    }
}

/// A daemon that has had its first drain.
pub struct Daemon {
    pub process: Process,
    pub http: Port,
}

impl Daemon {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let process = Process::spawn(command);
        let line = process.await_stderr("Serving on");
        let http = Port(line.rsplit(':').next().unwrap().parse().unwrap());
        http.await_ready();
        Self { process, http }
    }

    /// Stops it, which must be a success.
    #[track_caller]
    pub fn stop(self) {
        self.process.signal(Signal::TERM);
        let log = self.process.finish().succeeded().stderr;
        // The daemon checks that no thread has waited for longer than it lived.
        assert!(!log.contains("could not be true"), "{log}");
    }
}

/// The size of the files in a directory whose names end in `suffix`, and their number.
pub fn files_ending(directory: &Path, suffix: &str) -> (u64, usize) {
    let entries = std::fs::read_dir(directory).unwrap().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(suffix));
    let sizes: Vec<_> = named.filter_map(|entry| Some(entry.metadata().ok()?.len())).collect();
    (sizes.iter().sum(), sizes.len())
}
