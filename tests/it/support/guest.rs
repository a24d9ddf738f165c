//! Debian's kernels in QEMU, under software emulation.
//!
//! A guest's root is an initramfs that has the files it needs at their paths on the host. So the
//! test binary finds offcpud and the workloads there as it does here.

use super::offcpud::binary;
use super::peers::fetched;
use super::process::{Process, run, stdout_of};
use super::workload::{self, Workload};
use super::{repository, scratch};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use tempfile::TempDir;

/// How long a guest may run before it counts as hung.
const GUEST_PATIENCE: Duration = Duration::from_secs(1200);

/// The kernel of a Debian suite.
#[derive(Clone, Debug)]
pub struct Kernel(String);

impl Kernel {
    /// bullseye has 5.10, bookworm 6.1, trixie 6.12 and sid the newest.
    pub fn of(suite: &str) -> Self {
        Self(suite.to_owned())
    }

    /// That of the suite in `OFFCPUD_KERNEL`, or else 6.1.
    pub fn chosen() -> Self {
        Self(std::env::var("OFFCPUD_KERNEL").unwrap_or_else(|_| "bookworm".to_owned()))
    }

    /// A directory with `vmlinuz` and `modules/RELEASE`.
    pub fn directory(&self) -> PathBuf {
        fetched(&["kernel", &self.0])
    }
}

/// Whether this process runs in a guest.
pub fn is_inside() -> bool {
    std::env::var_os("OFFCPUD_GUEST").is_some()
}

/// Runs `body` where it has a machine to itself: on the host, this boots a guest that runs the
/// calling test again. `workloads` names the C workloads that it uses.
#[track_caller]
pub fn in_guest(workloads: &[&str], body: impl FnOnce()) {
    if is_inside() {
        return body();
    }
    let path = std::any::type_name_of_val(&body).trim_end_matches("::{{closure}}");
    let (_crate, test) = path.split_once("::").unwrap();
    Guest::new(Kernel::chosen()).workloads(workloads).pass_tests(&["--exact", test]);
}

/// A machine with two CPUs, no network but loopback, busybox and offcpud.
pub struct Guest {
    kernel: Kernel,
    directory: TempDir,
    kernel_arguments: Vec<String>,
    qemu_arguments: Vec<String>,
}

impl Guest {
    pub fn new(kernel: Kernel) -> Self {
        let (kernel_arguments, qemu_arguments) = Default::default();
        let guest = Self { kernel, directory: scratch(), kernel_arguments, qemu_arguments };
        guest
            .file_at("/bin/busybox", "/bin/busybox")
            .file_at(repository("tests/tools/guest-init"), "/init")
            .program(binary())
    }

    /// Where its root file system is being put together.
    pub fn root(&self) -> PathBuf {
        self.directory.path().join("root")
    }

    /// Copies a file or a directory in.
    pub fn file_at(self, source: impl AsRef<Path>, inside: impl AsRef<Path>) -> Self {
        let copy = self.root().join(inside.as_ref().strip_prefix("/").unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        stdout_of(Command::new("cp").arg("-RLT").arg(source.as_ref()).arg(copy));
        self
    }

    /// Copies a program and its libraries in, at the same paths.
    pub fn program(self, path: impl AsRef<Path>) -> Self {
        let libraries = run(Command::new("ldd").arg(path.as_ref())).stdout;
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        libraries.fold(self.file_at(&path, &path), |guest, file| guest.file_at(file, file))
    }

    /// Builds these C workloads the default way and copies them in.
    pub fn workloads(self, names: &[&str]) -> Self {
        names
            .iter()
            .fold(self, |guest, name| guest.program(Workload::new(&format!("{name}.c")).build()))
    }

    /// Copies the kernel's modules of these names in, with those that they depend on, and has
    /// them loaded at boot.
    pub fn modules(self, names: &[&str]) -> Self {
        let directory = self.root().join("modules");
        fs::create_dir_all(&directory).unwrap();
        let mut copy = Command::new(repository("tests/tools/copy-modules"));
        stdout_of(copy.arg(self.kernel.directory().join("modules")).arg(directory).args(names));
        self
    }

    pub fn kernel_argument(mut self, argument: &str) -> Self {
        self.kernel_arguments.push(argument.to_owned());
        self
    }

    pub fn qemu_arguments(mut self, arguments: &[&str]) -> Self {
        self.qemu_arguments.extend(arguments.iter().map(|&argument| argument.to_owned()));
        self
    }

    /// Runs this test binary inside with these arguments. Some tests must run, and all must pass.
    #[track_caller]
    pub fn pass_tests(self, arguments: &[&str]) {
        let tests = std::env::current_exe().unwrap();
        let sources = repository("tests/workloads");
        // busybox's own lack the options that tests use.
        let guest = self.program("/usr/bin/setpriv").program("/usr/bin/unshare");
        let guest = guest.program(&tests).file_at(&sources, &sources);
        fs::create_dir_all(guest.root().join(workload::cache().strip_prefix("/").unwrap()))
            .unwrap();
        let script = format!("'{}' --color=never {}", tests.display(), arguments.join(" "));
        let console = guest.run(&script);
        println!("{console}");
        assert!(!console.contains("running 0 tests"), "no test matches {arguments:?}");
    }

    /// Boots, runs a shell script, which must succeed, and returns what the console showed.
    /// The script finds the binary under test in `$OFFCPUD_BIN`.
    #[track_caller]
    pub fn run(self, script: &str) -> String {
        let script = format!("export OFFCPUD_BIN='{}'\n{script}\n", binary().display());
        fs::write(self.root().join("script"), script).unwrap();
        let console = self.boot();
        assert!(console.contains("guest: the script succeeded"), "{console}");
        console
    }

    /// Boots whatever `/init` is, and returns what the console showed until the guest went down.
    #[track_caller]
    pub fn boot(self) -> String {
        let initramfs = self.directory.path().join("initramfs");
        let pack = r#"find . | cpio --quiet --create --format=newc --owner=0:0 > "$0""#;
        stdout_of(Command::new("sh").args(["-c", pack]).arg(&initramfs).current_dir(self.root()));
        let kernel_arguments = self.kernel_arguments.join(" ");

        let mut qemu = Command::new("setpriv");
        qemu.args(["--pdeathsig=KILL", "qemu-system-x86_64", "-accel", "tcg", "-smp", "2"]);
        qemu.args(["-m", "2048", "-nodefaults", "-display", "none", "-serial", "stdio"]);
        qemu.arg("-no-reboot").arg("-kernel").arg(self.kernel.directory().join("vmlinuz"));
        qemu.arg("-initrd").arg(initramfs).args(&self.qemu_arguments).arg("-append");
        // A busy host can starve the timer check and the watchdog. Self-tests only slow the boot.
        let lenient = "no_timer_check nosoftlockup cryptomgr.notests";
        qemu.arg(format!("console=ttyS0 quiet panic=-1 {lenient} {kernel_arguments}"));

        // Two guests at once would starve each other.
        let turn = File::create(std::env::temp_dir().join("offcpud-guest.lock")).unwrap();
        rustix::fs::flock(&turn, rustix::fs::FlockOperation::LockExclusive).unwrap();
        Process::spawn(&mut qemu).finish_within(GUEST_PATIENCE).succeeded().stdout.replace('\r', "")
    }
}
