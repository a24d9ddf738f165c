//! x86-64.

use super::{Arch, CloneSide, Effect, Flow, Instruction, Register};
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
};
use smallvec::{SmallVec, smallvec};

const AX: Register = 0;
const DX: Register = 1;
const CX: Register = 2;
const BX: Register = 3;
const SI: Register = 4;
const DI: Register = 5;
const BP: Register = 6;
const SP: Register = 7;
const IP: Register = 16;

const SYSCALL: &[u8] = &[0x0f, 0x05];

#[rustfmt::skip]
pub static ARCH: Arch = Arch {
    machine: 62,
    alignment: 1,
    ip: IP,
    sp: SP,
    fp: BP,
    link: None,
    preserved: &[BX, BP, 12, 13, 14, 15],
    address_mask: u64::MAX,
    pt_regs: &[
        Some(15), Some(14), Some(13), Some(12), Some(BP), Some(BX), Some(11), Some(10), Some(9),
        Some(8), Some(AX), Some(CX), Some(DX), Some(SI), Some(DI), None, Some(IP), None, None,
        Some(SP),
    ],
    signal_context: (40, &[
        Some(8), Some(9), Some(10), Some(11), Some(12), Some(13), Some(14), Some(15), Some(DI),
        Some(SI), Some(BP), Some(BX), Some(DX), Some(AX), Some(CX), Some(SP), Some(IP),
    ]),
    // mov $15, %rax or %eax
    signal_returns: &[&[&[0x48, 0xc7, 0xc0, 15, 0, 0, 0], SYSCALL], &[&[0xb8, 15, 0, 0, 0], SYSCALL]],
    // mov %eax, %edi; xor %eax, %eax; mov $60, %al; syscall
    thread_exit: &[0x89, 0xc7, 0x31, 0xc0, 0xb0, 60, 0x0f, 0x05],
    clone_side,
    decode,
    last_call,
};

fn clone_side(pt_regs: &[u64; 34]) -> Option<CloneSide> {
    const CLONE: u64 = 56;
    let (result, new_stack, number) = (pt_regs[10], pt_regs[13], pt_regs[15]);
    (number == CloneSide::CLONE3 || number == CLONE && new_stack != 0)
        .then(|| CloneSide::of(result))
}

fn decode(code: &[u8], address: u64) -> Option<Instruction> {
    let decoded = Decoder::with_ip(64, code, address, DecoderOptions::NONE).decode();
    if decoded.is_invalid() {
        return None;
    }
    let flow = match (decoded.flow_control(), direct_target(&decoded)) {
        _ if decoded.code() == Code::Syscall => Flow::Next,
        _ if matches!(decoded.code(), Code::Hlt | Code::Int3) => Flow::Trap,
        (FlowControl::Exception, _) => Flow::Trap,
        (FlowControl::Next, _) => Flow::Next,
        (FlowControl::Call | FlowControl::IndirectCall, target) => Flow::Call(target),
        (FlowControl::UnconditionalBranch, Some(target)) => Flow::Jump(target),
        (FlowControl::ConditionalBranch, Some(target)) => Flow::Branch(target),
        (FlowControl::Return, _) if decoded.mnemonic() == Mnemonic::Ret => Flow::Return,
        (FlowControl::IndirectBranch, _) if is_tail_call(&decoded) => Flow::Return,
        _ => Flow::Unknown,
    };
    let effects = match flow {
        Flow::Call(_) => SmallVec::new(),
        Flow::Return => smallvec![Effect::Load { to: IP, base: SP, offset: 0 }, move_sp(8)],
        _ => moves(&decoded).unwrap_or_else(|| clobbers(&decoded)),
    };
    Some(Instruction { length: decoded.len() as u64, effects, flow })
}

/// A jump through a slot of the GOT or of a vtable. A jump table takes an index.
fn is_tail_call(jump: &iced_x86::Instruction) -> bool {
    jump.memory_displ_size() > 0 && jump.memory_index() == iced_x86::Register::None
}

fn move_sp(offset: i64) -> Effect {
    Effect::Add { to: SP, from: SP, offset }
}

/// The effects of the instructions that frames are built and torn down with.
fn moves(decoded: &iced_x86::Instruction) -> Option<SmallVec<[Effect; 4]>> {
    let (first, second) = (whole(decoded.op0_register()), whole(decoded.op1_register()));
    let simple = decoded.memory_index() == iced_x86::Register::None
        && decoded.segment_prefix() == iced_x86::Register::None;
    let memory = whole(decoded.memory_base()).filter(|_| simple);
    let offset = decoded.memory_displacement64() as i64;
    let immediate = || decoded.try_immediate(1).ok().map(|value| value as i64);
    let pop = |to| [Effect::Load { to, base: SP, offset: 0 }, move_sp(8)];
    Some(match (decoded.mnemonic(), first, second) {
        (Mnemonic::Push | Mnemonic::Pushfq, from, _) => {
            smallvec![Effect::Store { from, base: SP, offset: -8 }, move_sp(-8)]
        }
        (Mnemonic::Pop, Some(to), _) if to != SP => SmallVec::from_slice(&pop(to)),
        (Mnemonic::Pop | Mnemonic::Popfq, None, _) => smallvec![move_sp(8)],
        (Mnemonic::Leave, ..) => {
            [Effect::Add { to: SP, from: BP, offset: 0 }].into_iter().chain(pop(BP)).collect()
        }
        (Mnemonic::Add, Some(to), None) => {
            smallvec![Effect::Add { to, from: to, offset: immediate()? }]
        }
        (Mnemonic::Sub, Some(to), None) => {
            smallvec![Effect::Add { to, from: to, offset: immediate()?.wrapping_neg() }]
        }
        (Mnemonic::Lea, Some(to), _) => smallvec![Effect::Add { to, from: memory?, offset }],
        (Mnemonic::Mov, Some(to), Some(from)) => smallvec![Effect::Add { to, from, offset: 0 }],
        (Mnemonic::Mov, Some(to), None) => smallvec![Effect::Load { to, base: memory?, offset }],
        (Mnemonic::Mov, None, from) if decoded.op0_kind() == OpKind::Memory => {
            smallvec![Effect::Store { from, base: memory?, offset }]
        }
        (Mnemonic::Syscall, ..) => [AX, CX, 11].into_iter().map(Effect::Clobber).collect(),
        _ => return None,
    })
}

fn clobbers(decoded: &iced_x86::Instruction) -> SmallVec<[Effect; 4]> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(decoded).used_registers().iter();
    used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead))
        .filter_map(|used| whole(used.register().full_register()))
        .map(Effect::Clobber)
        .collect()
}

/// The DWARF number of a 64-bit general register.
fn whole(register: iced_x86::Register) -> Option<Register> {
    const FIRST_EIGHT: [Register; 8] = [AX, CX, DX, BX, SP, BP, SI, DI];
    let number = register.is_gpr64().then(|| register.number())?;
    Some(FIRST_EIGHT.get(number).copied().unwrap_or(number))
}

fn last_call(code: &[u8], end: u64) -> Option<Flow> {
    // Without prefixes, a call is two to seven bytes long. The displacement of a direct one can
    // read as a shorter call, so that goes first.
    let mut lengths = [5, 2, 3, 4, 6, 7].into_iter().filter(|&length| length <= code.len());
    lengths.find_map(|length| {
        let (tail, start) = (&code[code.len() - length..], end.wrapping_sub(length as u64));
        let decoded = Decoder::with_ip(64, tail, start, DecoderOptions::NONE).decode();
        let is_call = decoded.len() == length && decoded.mnemonic() == Mnemonic::Call;
        is_call.then(|| Flow::Call(direct_target(&decoded)))
    })
}

fn direct_target(decoded: &iced_x86::Instruction) -> Option<u64> {
    (decoded.op0_kind() == OpKind::NearBranch64).then(|| decoded.near_branch64())
}
