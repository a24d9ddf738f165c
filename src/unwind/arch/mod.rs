//! All that differs between processors: register numbers, signal frames and instructions.

#[cfg(any(test, target_arch = "aarch64"))]
pub mod aarch64;
#[cfg(any(test, target_arch = "x86_64"))]
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::ARCH as HOST;
#[cfg(target_arch = "x86_64")]
pub use x86_64::ARCH as HOST;

use smallvec::SmallVec;

/// A DWARF register number below [`REGISTERS`].
pub type Register = usize;

/// How many registers are followed.
pub const REGISTERS: usize = 33;

/// A processor's conventions.
pub struct Arch {
    /// `e_machine` of its ELF files.
    pub machine: u16,
    /// Instructions start at multiples of this.
    pub alignment: u64,
    pub ip: Register,
    pub sp: Register,
    pub fp: Register,
    /// Where a call leaves the return address. `None`: it pushes it.
    pub link: Option<Register>,
    /// The registers that a call keeps, besides the stack pointer.
    pub preserved: &'static [Register],
    /// The bits of a return address that are not a pointer authentication code.
    pub address_mask: u64,
    /// The register in each word of the kernel's `struct pt_regs`.
    pub pt_regs: &'static [Option<Register>],
    /// The offset of the saved registers in a signal frame, and the register in each word there.
    pub signal_context: (i64, &'static [Option<Register>]),
    /// The instructions of each known signal return trampoline.
    pub signal_returns: &'static [&'static [&'static [u8]]],
    /// What follows the call of a new thread's function in musl's `__clone`.
    pub thread_exit: &'static [u8],
    /// Tells from `pt_regs` whether a thread stands just behind a clone onto a new stack.
    pub clone_side: fn(&[u64; 34]) -> Option<CloneSide>,
    /// Decodes the first instruction of some code that lies at an address.
    pub decode: fn(&[u8], u64) -> Option<Instruction>,
    /// The call in which some code ends, given the address of that end.
    pub last_call: fn(&[u8], u64) -> Option<Flow>,
}

impl Arch {
    /// The bytes that a call pushes.
    pub fn call_size(&self) -> i64 {
        if self.link.is_some() { 0 } else { 8 }
    }

    /// The register whose value in the caller is the return address.
    pub fn return_column(&self) -> Register {
        self.link.unwrap_or(self.ip)
    }
}

/// Two threads come back from a clone, at one address but on different stacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloneSide {
    Parent,
    Child,
}

impl CloneSide {
    pub const CLONE3: u64 = 435;

    pub fn of(result: u64) -> Self {
        if result == 0 { Self::Child } else { Self::Parent }
    }
}

/// What an instruction does to registers, the stack and the flow of control.
pub struct Instruction {
    pub length: u64,
    /// In order.
    pub effects: SmallVec<[Effect; 4]>,
    pub flow: Flow,
}

/// One change to a register or to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Add {
        to: Register,
        from: Register,
        offset: i64,
    },
    Load {
        to: Register,
        base: Register,
        offset: i64,
    },
    /// `from` is `None` for a value of no interest.
    Store {
        from: Option<Register>,
        base: Register,
        offset: i64,
    },
    Clobber(Register),
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// With its target, if it is direct.
    Call(Option<u64>),
    Jump(u64),
    Branch(u64),
    /// To the value that the effects left in the return column. A tail call through a pointer
    /// comes to the same.
    Return,
    /// A jump table, or another jump through a register.
    Unknown,
    Trap,
}
