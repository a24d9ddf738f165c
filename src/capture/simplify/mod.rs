//! Takes out of a hook what its constants have made useless.
//!
//! The verifier removes a branch that a setting or the kernel's version decides, but leaves the move
//! that fed it. Those are a tenth of a switch's instructions. Here both become jumps over nothing, which
//! it does remove. So nothing moves, and line numbers stay right. Only the main function changes.

use libbpf_rs::libbpf_sys::{self as sys, bpf_insn as Instruction};

/// The value of each register, where it is always the same.
type Values = [Option<u64>; 11];
/// A bit for each.
type Registers = u16;

const ARGUMENTS: Registers = 0b11_1110;
const LOST_IN_A_CALL: Registers = ARGUMENTS | 1;

/// An instruction, as far as it matters here. The two halves of a wide load each count as one.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It does nothing but set its destination.
    Computation,
    SecondHalf,
    Load,
    Store,
    Jump(usize),
    Branch(usize),
    Function(usize),
    Helper,
    Exit,
}

fn class(it: &Instruction) -> u32 {
    u32::from(it.code) & 0x07
}

fn operation(it: &Instruction) -> u32 {
    u32::from(it.code) & 0xf0
}

fn takes_register(it: &Instruction) -> bool {
    class(it) != sys::BPF_LD && u32::from(it.code) & sys::BPF_X != 0
}

fn kind(code: &[Instruction], at: usize) -> Kind {
    let (it, ahead) = (&code[at], |by: i32| (at + 1).wrapping_add_signed(by as isize));
    match (class(it), operation(it)) {
        _ if it.code == 0 => Kind::SecondHalf,
        (sys::BPF_LD | sys::BPF_ALU | sys::BPF_ALU64, _) => Kind::Computation,
        (sys::BPF_LDX, _) => Kind::Load,
        (sys::BPF_ST | sys::BPF_STX, _) => Kind::Store,
        (_, sys::BPF_JA) => Kind::Jump(ahead(it.off.into())),
        (_, sys::BPF_CALL) if u32::from(it.src_reg()) == sys::BPF_PSEUDO_CALL => {
            Kind::Function(ahead(it.imm))
        }
        (_, sys::BPF_CALL) => Kind::Helper,
        (_, sys::BPF_EXIT) => Kind::Exit,
        _ => Kind::Branch(ahead(it.off.into())),
    }
}

pub fn jump(offset: i16) -> Instruction {
    Instruction { code: (sys::BPF_JMP | sys::BPF_JA) as u8, off: offset, ..Default::default() }
}

/// Whether Linux 5.10 lacks it, and so the hooks do: a far jump, a function's address, or an atomic
/// operation that gives a value.
fn is_too_new(it: &Instruction) -> bool {
    match class(it) {
        sys::BPF_JMP32 => operation(it) == sys::BPF_JA,
        sys::BPF_LD => u32::from(it.src_reg()) == sys::BPF_PSEUDO_FUNC,
        sys::BPF_STX => it.imm != 0,
        _ => false,
    }
}

/// False if it leaves the program as it is. It also does so if the end of the main function is dead,
/// or the only call of another. The verifier insists on a way to every instruction, and there would be
/// none. A global function must read all its arguments, or the verifier misses them.
pub fn simplify(code: &mut [Instruction]) -> bool {
    if code.iter().any(is_too_new) {
        return false;
    }
    let called = |at| if let Kind::Function(start) = kind(code, at) { Some(start) } else { None };
    let length = (0..code.len()).filter_map(called).min().unwrap_or(code.len());
    let values = propagate(&code[..length]);
    let (live, dead): (Vec<_>, Vec<_>) = (0..length).partition(|&at| values[at].is_some());
    let is_still_called = |start| live.iter().any(|&at| called(at) == Some(start));
    if dead.last() == Some(&(length - 1))
        || !dead.iter().filter_map(|&at| called(at)).all(is_still_called)
    {
        return false;
    }
    for (at, values_here) in values.iter().enumerate() {
        code[at] = values_here.map_or(jump(0), |values| specialized(code[at], &values));
        // Dead code needs a way in too, so jumps to live code go through what is dead before it.
        if let (Some(_), Kind::Jump(to) | Kind::Branch(to)) = (values_here, kind(code, at)) {
            code[at].off -= values[..to].iter().rev().take_while(|it| it.is_none()).count() as i16;
        }
    }
    let needed = needed_registers(code, length);
    for at in 0..length {
        if is_useless(code, at, &needed) {
            let halves = if class(&code[at]) == sys::BPF_LD { 2 } else { 1 };
            code[at..at + halves].fill(jump(0));
        }
    }
    true
}

fn operands(it: &Instruction, values: &Values) -> (Option<u64>, Option<u64>) {
    let immediate = Some(i64::from(it.imm).cast_unsigned());
    let source = if takes_register(it) { values[usize::from(it.src_reg())] } else { immediate };
    (values[usize::from(it.dst_reg())], source)
}

/// Whether a branch is taken. It knows the tests that clang makes of constants.
fn decision(it: &Instruction, values: &Values) -> Option<bool> {
    let (sys::BPF_JMP, (Some(left), Some(right))) = (class(it), operands(it, values)) else {
        return None;
    };
    match operation(it) {
        sys::BPF_JEQ => Some(left == right),
        sys::BPF_JNE => Some(left != right),
        sys::BPF_JSGT => Some(left.cast_signed() > right.cast_signed()),
        _ => None,
    }
}

/// The same for what a computation gives. An offset would make it one of the signed kinds.
fn result(it: &Instruction, values: &Values) -> Option<u64> {
    let (sys::BPF_ALU64, 0, (left, Some(right))) = (class(it), it.off, operands(it, values)) else {
        return None;
    };
    match operation(it) {
        sys::BPF_MOV => Some(right),
        sys::BPF_LSH => Some(left? << (right & 63)),
        sys::BPF_RSH => Some(left? >> (right & 63)),
        _ => None,
    }
}

/// The values before each instruction, or `None` for one that is never reached.
fn propagate(code: &[Instruction]) -> Vec<Option<Values>> {
    let (mut before, mut ways) = (vec![None; code.len()], vec![(0, Values::default())]);
    while let Some((at, mut values)) = ways.pop() {
        if let Some::<Values>(old) = before[at] {
            values = std::array::from_fn(|n| old[n].filter(|_| old[n] == values[n]));
        }
        if before[at].replace(values) == Some(values) {
            continue;
        }
        let (it, kind) = (&code[at], kind(code, at));
        match kind {
            Kind::Computation | Kind::Load => {
                values[usize::from(it.dst_reg())] = result(it, &values)
            }
            Kind::Function(_) | Kind::Helper => values[..=5].fill(None),
            _ => {}
        }
        ways.extend(successors(kind, at, decision(it, &values)).map(|next| (next, values)));
    }
    before
}

fn successors(kind: Kind, at: usize, decision: Option<bool>) -> impl Iterator<Item = usize> {
    let both = match (kind, decision) {
        (Kind::Exit, _) => [None, None],
        (Kind::Jump(to), _) | (Kind::Branch(to), Some(true)) => [Some(to), None],
        (Kind::Branch(to), None) => [Some(to), Some(at + 1)],
        _ => [Some(at + 1), None],
    };
    both.into_iter().flatten()
}

/// An instruction that does the same with these values, and reads fewer registers.
fn specialized(mut it: Instruction, values: &Values) -> Instruction {
    if let Some(is_taken) = decision(&it, values) {
        return jump(if is_taken { it.off } else { 0 });
    }
    let is_plain = class(&it) == sys::BPF_ALU64
        && [sys::BPF_ADD, sys::BPF_AND, sys::BPF_OR].contains(&operation(&it));
    if is_plain
        && let Some(value) = operands(&it, values).1
        && let Ok(value) = i32::try_from(value.cast_signed())
    {
        (it.code, it.imm) = (it.code & !(sys::BPF_X as u8), value);
        it.set_src_reg(0);
    }
    it
}

fn takes_no_arguments(call: &Instruction) -> bool {
    use sys::{BPF_FUNC_get_current_task, BPF_FUNC_get_smp_processor_id, BPF_FUNC_ktime_get_ns};
    let helpers = [BPF_FUNC_get_current_task, BPF_FUNC_get_smp_processor_id, BPF_FUNC_ktime_get_ns];
    call.src_reg() == 0 && helpers.contains(&call.imm.cast_unsigned())
}

fn is_useless(code: &[Instruction], at: usize, needed: &[Registers]) -> bool {
    kind(code, at) == Kind::Computation && needed[at + 1] & 1 << code[at].dst_reg() == 0
}

/// Before each instruction, those that are yet to be read. The first `length` lose their useless
/// computations, so what only those read is not needed either.
fn needed_registers(code: &[Instruction], length: usize) -> Vec<Registers> {
    let (mut needed, mut has_grown) = (vec![0; code.len()], true);
    while std::mem::take(&mut has_grown) {
        for at in (0..code.len()).rev() {
            let (it, kind) = (&code[at], kind(code, at));
            let (destination, source) = (1 << it.dst_reg(), 1 << it.src_reg());
            let operand = if takes_register(it) { source } else { 0 };
            let (reads, sets) = match kind {
                _ if at < length && is_useless(code, at, &needed) => (0, 0),
                Kind::Computation if class(it) == sys::BPF_LD || operation(it) == sys::BPF_MOV => {
                    (operand, destination)
                }
                Kind::Computation | Kind::Branch(_) => (destination | operand, 0),
                Kind::Load => (source, destination),
                Kind::Store if class(it) == sys::BPF_ST => (destination, 0),
                Kind::Store => (destination | source, 0),
                Kind::Function(start) => (needed[start] & ARGUMENTS, LOST_IN_A_CALL),
                Kind::Helper if takes_no_arguments(it) => (0, LOST_IN_A_CALL),
                Kind::Helper => (ARGUMENTS, LOST_IN_A_CALL),
                Kind::Exit => (1, 0),
                Kind::Jump(_) | Kind::SecondHalf => (0, 0),
            };
            let after = successors(kind, at, None).fold(0, |all, next| all | needed[next]);
            let before = after & !sets | reads;
            has_grown |= std::mem::replace(&mut needed[at], before) != before;
        }
    }
    needed
}

#[cfg(test)]
mod tests;
