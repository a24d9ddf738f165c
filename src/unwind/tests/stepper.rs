//! Runs a program under qemu-user one instruction at a time, and keeps its true call stack.

use crate::model::{Pid, Tid};
use crate::symbols::{Binaries, Binary, Identity, MappedFile};
use crate::target::read_until_hole;
use crate::unwind::{Code, Registers, StackCopy, UserFrame};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    X86_64,
    Aarch64,
}

/// Opens a file as though this process had mapped it.
pub fn open(path: &Path) -> Arc<Binary> {
    let metadata = path.metadata().unwrap();
    let (major, minor) = (rustix::fs::major(metadata.dev()), rustix::fs::minor(metadata.dev()));
    let identity = Identity::Inode { major, minor, inode: metadata.ino() };
    let pid = Pid(std::process::id());
    Binaries::default().open(&MappedFile { pid, neighbours: &[], range: 0..0, path, identity })
}

/// Kills the emulator when the test ends, however it does.
struct Emulator(Child);

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Stepper {
    pub machine: Machine,
    emulator: Emulator,
    debugger: BufReader<UnixStream>,
    memory: File,
    /// In the debugger's order.
    registers: Vec<u64>,
    stack_top: u64,
    /// The callers, outermost first, from watching every call and return, with their sp.
    callers: Vec<(UserFrame, u64)>,
    mappings: Vec<(Range<u64>, u64, Arc<Binary>)>,
}

impl Stepper {
    pub fn start(machine: Machine, program: &Path) -> Self {
        Self::start_with(machine, program, &[])
    }

    pub fn start_with(machine: Machine, program: &Path, arguments: &[&str]) -> Self {
        let socket = program.with_extension("socket");
        let mut command = Command::new(match machine {
            Machine::X86_64 => "qemu-x86_64",
            Machine::Aarch64 => "qemu-aarch64",
        });
        if machine == Machine::Aarch64 {
            command.args(["-L", "/usr/aarch64-linux-gnu"]);
        }
        command
            .env_clear()
            .arg("-g")
            .arg(&socket)
            .arg(program)
            .args(arguments)
            .stdout(Stdio::null());
        let emulator = Emulator(command.spawn().expect("qemu-user is not installed"));
        let connect = |_| {
            std::thread::sleep(Duration::from_millis(10));
            UnixStream::connect(&socket).ok()
        };
        let debugger = (0..6000).find_map(connect).expect("qemu does not listen");
        fs::remove_file(socket).unwrap();
        let mut stepper = Self {
            machine,
            debugger: BufReader::new(debugger),
            // Guest addresses are the emulator's own.
            memory: File::open(format!("/proc/{}/mem", emulator.0.id())).unwrap(),
            emulator,
            registers: Vec::new(),
            stack_top: 0,
            callers: Vec::new(),
            mappings: Vec::new(),
        };
        stepper.read_registers();
        stepper.stack_top = stepper.sp();
        stepper
    }

    fn ask(&mut self, request: &str) -> String {
        let sum = request.bytes().fold(0, u8::wrapping_add);
        self.debugger.get_mut().write_all(format!("+${request}#{sum:02x}").as_bytes()).unwrap();
        let mut reply = Vec::new();
        self.debugger.skip_until(b'$').unwrap();
        self.debugger.read_until(b'#', &mut reply).unwrap();
        self.debugger.read_exact(&mut [0; 2]).unwrap();
        reply.pop();
        String::from_utf8(reply).unwrap()
    }

    fn read_registers(&mut self) {
        let count = if self.machine == Machine::X86_64 { 17 } else { 33 };
        let hex = self.ask("g");
        let word = |index: usize| u64::from_str_radix(&hex[16 * index..][..16], 16).unwrap();
        self.registers = (0..count).map(|index| word(index).swap_bytes()).collect();
    }

    fn register(&self, x86_64: usize, aarch64: usize) -> u64 {
        self.registers[if self.machine == Machine::X86_64 { x86_64 } else { aarch64 }]
    }

    pub fn ip(&self) -> u64 {
        self.register(16, 32)
    }

    pub fn sp(&self) -> u64 {
        self.register(7, 31)
    }

    pub fn fp(&self) -> u64 {
        self.register(6, 29)
    }

    /// Only aarch64 has one. Without its pointer authentication code.
    pub fn link(&self) -> u64 {
        self.register(16, 30) & ((1 << 48) - 1)
    }

    pub fn word(&self, address: u64) -> u64 {
        let mut bytes = [0; 8];
        self.memory.read_exact_at(&mut bytes, address).unwrap();
        u64::from_le_bytes(bytes)
    }

    /// Runs one instruction. `false` once the program has exited.
    pub fn step(&mut self) -> bool {
        let (ip, sp) = (self.ip(), self.sp());
        let stop = self.advance();
        if stop.starts_with('W') {
            assert_eq!(&stop[..3], "W00");
            return false;
        }
        self.read_registers();
        if &stop[1..3] != "05" {
            self.deliver(&stop[1..3]);
            return true;
        }
        let return_address = match self.machine {
            Machine::X86_64 => (self.sp() + 8 == sp)
                .then(|| self.word(self.sp()))
                .filter(|&pushed| (ip + 2..=ip + 8).contains(&pushed)),
            Machine::Aarch64 => Some(self.link()).filter(|&link| link == ip + 4),
        };
        if let Some(address) = return_address {
            self.callers.push((UserFrame { address, interrupted: false }, sp));
        }
        while self.callers.last().is_some_and(|&(caller, sp)| self.is_back_in(caller, sp)) {
            self.callers.pop();
        }
        true
    }

    /// Runs at full speed up to a trap, after which the true stack is not known.
    pub fn run_to_trap(&mut self) {
        assert!(self.ask("c").starts_with('T'), "it has exited");
        self.read_registers();
        self.follow_mappings();
    }

    fn is_back_in(&self, caller: UserFrame, sp: u64) -> bool {
        // On aarch64 a leaf shares its caller's sp.
        let is_leaf =
            self.machine == Machine::Aarch64 && !caller.interrupted && self.ip() != caller.address;
        self.sp() > sp || self.sp() == sp && !is_leaf
    }

    /// A store-exclusive always fails when it is stepped, so its retry runs at full speed.
    fn advance(&mut self) -> String {
        if self.machine == Machine::X86_64 || self.word(self.ip()) & 0x3fe0_0000 != 0x0800_0000 {
            return self.ask("s");
        }
        let after_retry = self.ip() + 8;
        self.ask(&format!("Z0,{after_retry:x},4"));
        let stop = self.ask("c");
        self.ask(&format!("z0,{after_retry:x},4"));
        stop
    }

    fn deliver(&mut self, signal: &str) {
        self.callers.push((UserFrame { address: self.ip(), interrupted: true }, self.sp()));
        self.ask(&format!("vCont;S{signal}"));
        self.read_registers();
        // The handler's third argument is the context. Its return address or siginfo lies below.
        let (address, sp) = match self.machine {
            Machine::X86_64 => (self.word(self.registers[3] - 8), self.registers[3]),
            Machine::Aarch64 => (self.link(), self.registers[2] - 128),
        };
        self.callers.push((UserFrame { address, interrupted: false }, sp));
    }

    pub fn is_in_handler(&self) -> bool {
        self.callers.iter().any(|(caller, _)| caller.interrupted)
    }

    /// Makes the running function the outermost.
    pub fn forget_callers(&mut self) {
        self.callers.clear();
    }

    /// The true stack, innermost frame first.
    pub fn frames(&self) -> Vec<UserFrame> {
        let innermost = UserFrame { address: self.ip(), interrupted: true };
        [innermost].into_iter().chain(self.callers.iter().rev().map(|&(frame, _)| frame)).collect()
    }

    pub fn pt_regs(&self) -> Registers {
        // Where the debugger has r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx...
        const X86_64: [usize; 15] = [15, 14, 13, 12, 6, 1, 11, 10, 9, 8, 0, 2, 3, 4, 5];
        let mut words = [0; 34];
        if self.machine == Machine::X86_64 {
            words[..15].copy_from_slice(&X86_64.map(|index| self.registers[index]));
            (words[15], words[16], words[19]) = (u64::MAX, self.ip(), self.sp());
        } else {
            words[..33].copy_from_slice(&self.registers);
        }
        Registers::All(words)
    }

    /// With the red zone, where an epilogue's rows still find what it has popped.
    pub fn stack(&self) -> StackCopy {
        let start = self.sp() - 128;
        let mut bytes = vec![0; (self.stack_top + 64 - start) as usize];
        self.memory.read_exact_at(&mut bytes, start).unwrap();
        StackCopy { chunks: vec![(start, bytes)] }
    }

    /// What the recorder would copy of a stack that it does not know.
    pub fn blind_copy(&self) -> StackCopy {
        let tid = Tid(self.emulator.0.id());
        StackCopy { chunks: vec![(self.sp(), read_until_hole(tid, self.sp(), 32 << 10))] }
    }

    /// Makes sure that [`Self::code`] knows of the file that is running.
    pub fn follow_mappings(&mut self) {
        if matches!(self.code(self.ip()), Code::File { .. }) {
            return;
        }
        let pid = self.emulator.0.id();
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let hex = |text| u64::from_str_radix(text, 16).unwrap();
        for line in maps.lines() {
            let fields: Vec<_> = line.split_whitespace().collect();
            let [range, _, offset, _, _, path] = fields[..] else { continue };
            let (start, end) = range.split_once('-').unwrap();
            if (hex(start)..hex(end)).contains(&self.ip()) {
                self.mappings.push((hex(start)..hex(end), hex(offset), open(Path::new(path))));
            }
        }
    }

    pub fn code(&self, address: u64) -> Code<'_> {
        match self.mappings.iter().find(|(range, ..)| range.contains(&address)) {
            Some((range, offset, binary)) => {
                Code::File { binary, file_offset: address - range.start + offset }
            }
            None => Code::Unmapped,
        }
    }

    /// `file+0xoffset`.
    pub fn place(&self, address: u64) -> String {
        match self.code(address) {
            Code::File { binary, file_offset } => {
                format!("{}+{file_offset:#x}", binary.module().file_name())
            }
            _ => format!("{address:#x}"),
        }
    }
}
