//! AArch64.

use super::{Arch, CloneSide, Effect, Flow, Instruction, REGISTERS, Register};
use smallvec::{SmallVec, smallvec};

const LR: Register = 30;
const SP: Register = 31;

/// `pt_regs` and the signal context both hold x0 to x30, sp and pc.
const IN_ORDER: [Option<Register>; REGISTERS] = {
    let mut registers = [None; REGISTERS];
    let mut number = 0;
    while number < REGISTERS {
        registers[number] = Some(number);
        number += 1;
    }
    registers
};

const SVC: u32 = 0xd400_0001;

pub static ARCH: Arch = Arch {
    machine: 183,
    alignment: 4,
    ip: 32,
    sp: SP,
    fp: 29,
    link: Some(LR),
    preserved: &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
    // Linux maps nothing above 48 bits unless a process asks for it.
    address_mask: (1 << 48) - 1,
    pt_regs: &IN_ORDER,
    // siginfo, the head of ucontext, and the fault address
    signal_context: (128 + 176 + 8, &IN_ORDER),
    // mov x8, #139
    signal_returns: &[&[&0xd280_1168_u32.to_le_bytes(), &SVC.to_le_bytes()]],
    // mov x8, #93; svc #0
    thread_exit: &((SVC as u64) << 32 | 0xd280_0ba8).to_le_bytes(),
    clone_side,
    decode,
    last_call,
};

fn clone_side(pt_regs: &[u64; 34]) -> Option<CloneSide> {
    const CLONE: u64 = 220;
    let (result, new_stack, number) = (pt_regs[0], pt_regs[1], pt_regs[8]);
    (number == CloneSide::CLONE3 || number == CLONE && new_stack != 0)
        .then(|| CloneSide::of(result))
}

/// An instruction's encoding.
#[derive(Clone, Copy)]
struct Word(u32);

impl Word {
    fn is(self, mask: u32, value: u32) -> bool {
        self.0 & mask == value
    }

    fn bits(self, low: u32, count: u32) -> i64 {
        i64::from(self.0 >> low & ((1 << count) - 1))
    }

    fn signed(self, low: u32, count: u32) -> i64 {
        self.bits(low, count) << (64 - count) >> (64 - count)
    }

    /// A register field in which 31 is the stack pointer.
    fn base(self, low: u32) -> Register {
        self.bits(low, 5) as Register
    }

    /// A register field in which 31 is the zero register.
    fn data(self, low: u32) -> Option<Register> {
        Some(self.base(low)).filter(|&register| register != SP)
    }

    fn flow(self, address: u64) -> Flow {
        let target = |low, count| address.wrapping_add_signed(self.signed(low, count) * 4);
        match self {
            _ if self.is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
            _ if self.is(0xfc00_0000, 0x9400_0000) => Flow::Call(Some(target(0, 26))),
            // b.cond, cbz and cbnz; tbz and tbnz
            _ if self.is(0xff00_0000, 0x5400_0000) || self.is(0x7e00_0000, 0x3400_0000) => {
                Flow::Branch(target(5, 19))
            }
            _ if self.is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
            // ret, retaa, retab; br x16 and br x17, which are kept for tail calls
            Word(0xd65f_03c0 | 0xd65f_0bff | 0xd65f_0fff | 0xd61f_0200 | 0xd61f_0220) => {
                Flow::Return
            }
            // blr and its authenticating forms
            _ if self.is(0xfeff_0000, 0xd63f_0000) => Flow::Call(None),
            // br
            _ if self.is(0xfe00_0000, 0xd600_0000) => Flow::Unknown,
            // brk and udf
            _ if self.is(0xffe0_0000, 0xd420_0000) || self.is(0xffff_0000, 0) => Flow::Trap,
            _ => Flow::Next,
        }
    }

    fn effects(self) -> SmallVec<[Effect; 4]> {
        let clobber = |register: Option<_>| register.into_iter().map(Effect::Clobber).collect();
        match self {
            Word(SVC) => clobber(Some(0)),
            // add and sub of an immediate
            _ if self.is(0xbf80_0000, 0x9100_0000) => {
                let offset = self.bits(10, 12) << (12 * self.bits(22, 1));
                let offset = if self.bits(30, 1) == 1 { -offset } else { offset };
                smallvec![Effect::Add { to: self.base(0), from: self.base(5), offset }]
            }
            // mov of a register
            _ if self.is(0xffe0_ffe0, 0xaa00_03e0) => match (self.data(0), self.data(16)) {
                (Some(to), Some(from)) => smallvec![Effect::Add { to, from, offset: 0 }],
                (to, _) => clobber(to),
            },
            // and of an immediate, add and sub of an extended register: these can write sp
            _ if self.is(0xff80_0000, 0x9200_0000) || self.is(0xbfe0_0000, 0x8b20_0000) => {
                clobber(Some(self.base(0)))
            }
            // ldp and stp
            _ if self.is(0x3a00_0000, 0x2800_0000) => {
                let size = 4 << if self.is_vector() { self.bits(30, 2) } else { self.bits(31, 1) };
                self.transfer(&[0, 10], size, self.signed(15, 7) * size, self.bits(23, 2))
            }
            // ldr and str, scaled and unscaled
            _ if self.is(0x3b00_0000, 0x3900_0000) => {
                let size = 1 << self.bits(30, 2);
                self.transfer(&[0], size, self.bits(10, 12) * size, 0)
            }
            _ if self.is(0x3b20_0000, 0x3800_0000) => {
                self.transfer(&[0], 1 << self.bits(30, 2), self.signed(12, 9), self.bits(10, 2))
            }
            // other integer arithmetic, and other integer loads
            _ if self.is(0x1c00_0000, 0x1000_0000)
                || self.is(0x0e00_0000, 0x0a00_0000)
                || self.is(0x0e40_0000, 0x0840_0000) =>
            {
                clobber(self.data(0))
            }
            _ => SmallVec::new(),
        }
    }

    fn is_vector(self) -> bool {
        self.bits(26, 1) == 1
    }

    /// A load or store of the registers in `fields`. `mode` is 1 to add the offset to the base
    /// afterwards and 3 to add it before.
    fn transfer(self, fields: &[u32], size: i64, offset: i64, mode: i64) -> SmallVec<[Effect; 4]> {
        let base = self.base(5);
        let start = if mode == 1 { 0 } else { offset };
        let mut effects = SmallVec::new();
        for (index, &field) in fields.iter().enumerate().filter(|_| !self.is_vector()) {
            let offset = start + size * index as i64;
            effects.extend(match (self.bits(22, 1) == 1, self.data(field)) {
                (true, Some(to)) if size == 8 => Some(Effect::Load { to, base, offset }),
                (true, to) => to.map(Effect::Clobber),
                (false, from) => {
                    Some(Effect::Store { from: from.filter(|_| size == 8), base, offset })
                }
            });
        }
        if mode & 1 == 1 {
            effects.push(Effect::Add { to: base, from: base, offset });
        }
        effects
    }
}

fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let word = Word(u32::from_le_bytes(*code.first_chunk()?));
    Some(Instruction { length: 4, effects: word.effects(), flow: word.flow(address) })
}

fn last_call(code: &[u8], end: u64) -> Option<Flow> {
    let flow = Word(u32::from_le_bytes(*code.last_chunk()?)).flow(end.wrapping_sub(4));
    matches!(flow, Flow::Call(_)).then_some(flow)
}
