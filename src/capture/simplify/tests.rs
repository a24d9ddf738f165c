//! The kernel is the judge: it must take each simplified program, and get the same from it.

use super::*;
use crate::capture::programs::run_once;
use proptest::prelude::*;
use std::os::fd::{FromRawFd, OwnedFd};
use sys::{BPF_ALU64, BPF_DW, BPF_JMP, BPF_K, BPF_MEM, BPF_MOV, BPF_X};

const FRAME: u8 = 10;

fn instruction(code: u32, to: u8, from: u8, off: i16, imm: i32) -> Instruction {
    let mut it = Instruction { code: code as u8, off, imm, ..Default::default() };
    it.set_dst_reg(to);
    it.set_src_reg(from);
    it
}

#[derive(Clone, Copy, Debug)]
enum Operand {
    Number(i32),
    Register(u8),
}

fn with(code: u32, register: u8, operand: Operand) -> Instruction {
    match operand {
        Operand::Number(number) => instruction(code | BPF_K, register, 0, 0, number),
        Operand::Register(other) => instruction(code | BPF_X, register, other, 0, 0),
    }
}

fn set(register: u8, number: i32) -> Instruction {
    with(BPF_ALU64 | BPF_MOV, register, Operand::Number(number))
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Compute(u32, u8, Operand),
    LoadWide(u8, i32),
    /// Over so many steps, if the test holds. With a number, it tests a setting.
    Skip(u32, u8, Option<i32>, Operand, usize),
    /// With the frame's first word, through a pointer in the second register.
    Access(u32, u8, u8),
    CallFunction,
    ReadClock,
    /// A helper with three arguments copies this register to the frame's first word.
    Copy(u8),
    Exit,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use sys::*;
    let (register, pick) = (|| 0..FRAME, |all: &[u32]| prop::sample::select(all.to_vec()));
    let number = || prop_oneof![4 => -1..3, 1 => any::<i32>()];
    let operand =
        || prop_oneof![number().prop_map(Operand::Number), register().prop_map(Operand::Register)];
    let computation = (
        pick(&[BPF_ALU64, BPF_ALU64, BPF_ALU]),
        pick(&[BPF_MOV, BPF_MOV, BPF_MOV, BPF_ADD, BPF_SUB, BPF_AND, BPF_OR, BPF_XOR]),
    );
    let shift = (pick(&[BPF_LSH, BPF_RSH, BPF_ARSH]), register(), 0..64);
    let test = (pick(&[BPF_JMP, BPF_JMP, BPF_JMP32]), pick(&[BPF_JEQ, BPF_JNE, BPF_JSGT, BPF_JGT]));
    let access =
        pick(&[BPF_LDX | BPF_MEM, BPF_STX | BPF_MEM, BPF_STX | BPF_ATOMIC, BPF_ST | BPF_MEM]);
    let step = prop_oneof![
        10 => (computation, register(), operand())
            .prop_map(|((class, it), to, from)| Step::Compute(class | it, to, from)),
        2 => shift.prop_map(|(it, to, by)| Step::Compute(BPF_ALU64 | it, to, Operand::Number(by))),
        1 => (register(), number()).prop_map(|(to, half)| Step::LoadWide(to, half)),
        6 => (test, register(), prop::option::of(number()), operand(), 0..6usize).prop_map(
            |((class, it), left, setting, right, over)| Step::Skip(class | it, left, setting, right, over)
        ),
        3 => (access, register(), 1..FRAME)
            .prop_map(|(how, register, further)| Step::Access(how, register, (register + further) % FRAME)),
        1 => Just(Step::CallFunction),
        1 => Just(Step::ReadClock),
        1 => register().prop_map(Step::Copy),
        1 => Just(Step::Exit),
    ];
    prop::collection::vec(step, 0..40)
}

fn add(to: u8, from: u8) -> Instruction {
    with(BPF_ALU64 | sys::BPF_ADD, to, Operand::Register(from))
}

fn load(to: u8, from: u8, off: i16) -> Instruction {
    instruction(sys::BPF_LDX | BPF_MEM | BPF_DW, to, from, off, 0)
}

fn store(from: u8, off: i16) -> Instruction {
    instruction(sys::BPF_STX | BPF_MEM | BPF_DW, FRAME, from, off, 0)
}

fn exit() -> Instruction {
    instruction(BPF_JMP | sys::BPF_EXIT, 0, 0, 0, 0)
}

/// Gives a number to each register from this one that a call leaves without.
fn fresh(first: u8) -> Vec<Instruction> {
    (first..=5).map(|register| set(register, register.into())).collect()
}

/// A skip's test is the last, and a function's call the first. Neither has its target yet.
fn instructions(step: Step) -> Vec<Instruction> {
    let call =
        |source: u32, id: u32| instruction(BPF_JMP | sys::BPF_CALL, 0, source as u8, 0, id as i32);
    let point = |register, off| {
        let frame = with(BPF_ALU64 | BPF_MOV, register, Operand::Register(FRAME));
        vec![frame, with(BPF_ALU64 | sys::BPF_ADD, register, Operand::Number(off))]
    };
    match step {
        Step::Compute(how, to, from) => vec![with(how, to, from)],
        Step::LoadWide(to, half) => {
            vec![instruction(BPF_DW, to, 0, 0, half), instruction(0, 0, 0, 0, half)]
        }
        Step::Skip(how, left, setting, right, _) => setting
            .map(|value| set(left, value))
            .into_iter()
            .chain([with(how, left, right)])
            .collect(),
        Step::Access(how, register, pointer) => {
            let access = match how & 7 {
                sys::BPF_LDX => load(register, pointer, 0),
                sys::BPF_ST => instruction(how | BPF_DW, pointer, 0, 0, register.into()),
                _ => instruction(how | BPF_DW, pointer, register, 0, 0),
            };
            [point(pointer, -8), vec![access, set(pointer, 1)]].concat()
        }
        Step::CallFunction => [vec![call(sys::BPF_PSEUDO_CALL, 0)], fresh(1)].concat(),
        Step::ReadClock => [vec![call(0, sys::BPF_FUNC_ktime_get_ns)], fresh(0)].concat(),
        Step::Copy(register) => {
            let copy = vec![set(2, 8), call(0, sys::BPF_FUNC_probe_read_kernel)];
            [vec![store(register, -16)], point(1, -8), point(3, -16), copy, fresh(1)].concat()
        }
        Step::Exit => {
            let test = with(BPF_JMP | sys::BPF_JNE, 1, Operand::Number(1));
            vec![Instruction { off: 1, ..test }, exit()]
        }
    }
}

/// Its four arguments begin in r6 to r9, and it gives a sum of the frame's word and some registers.
/// The steps lie in the order of their ranks, so jumps lead both ways.
fn program(steps: &[Step], ranks: &[u8], summed: &[u8]) -> Vec<Instruction> {
    let mut code: Vec<_> = (0..4).map(|n| load(6 + n, 1, 8 * i16::from(n))).collect();
    code.extend(fresh(0).into_iter().chain([store(6, -8), jump(0)]));
    let (mut starts, mut jumps) = (vec![0; steps.len() + 1], vec![(code.len() - 1, 0)]);
    let (mut order, mut calls): (Vec<_>, _) = ((0..steps.len()).collect(), Vec::new());
    order.sort_by_key(|&index| ranks.get(index));
    for index in order {
        starts[index] = code.len();
        calls.extend(matches!(steps[index], Step::CallFunction).then_some(code.len()));
        code.extend(instructions(steps[index]));
        if let Step::Skip(.., over) = steps[index] {
            jumps.push((code.len() - 1, (index + 1 + over).min(steps.len())));
        }
        jumps.push((code.len(), index + 1));
        code.push(jump(0));
    }
    starts[steps.len()] = code.len();
    code.extend(summed.iter().map(|&register| add(0, register)));
    let high = with(BPF_ALU64 | sys::BPF_RSH, 1, Operand::Number(32));
    code.extend([load(1, FRAME, -8), add(0, 1), set(1, 0), add(1, 0), high, add(0, 1), exit()]);
    for (at, step) in jumps {
        code[at].off = starts[step] as i16 - at as i16 - 1;
    }
    for &at in &calls {
        code[at].imm = (code.len() - at - 1) as i32;
    }
    if !calls.is_empty() {
        // It reads r4 for nothing.
        code.extend([set(0, 7), add(0, 1), add(0, 3), add(4, 0), exit()]);
    }
    code
}

fn outcome(code: &[Instruction], arguments: &[[u64; 4]]) -> Option<Vec<u32>> {
    let (kind, options) = (sys::BPF_PROG_TYPE_RAW_TRACEPOINT, std::ptr::null_mut());
    // SAFETY: the strings and the code outlive the call, and a result that is no error is a new
    // descriptor.
    let program = unsafe {
        let (name, licence) = (c"simplified".as_ptr(), c"Dual MIT/GPL".as_ptr());
        match sys::bpf_prog_load(kind, name, licence, code.as_ptr(), code.len() as _, options) {
            ..0 => return None,
            descriptor => OwnedFd::from_raw_fd(descriptor),
        }
    };
    arguments.iter().map(|it| run_once(&program, it)).collect()
}

fn executed(code: &[Instruction]) -> usize {
    (0..code.len()).filter(|&at| kind(code, at) != Kind::Jump(at + 1)).count()
}

#[test]
fn a_setting_that_decides_a_branch_leaves_no_instruction_behind() {
    let add = Step::Compute(BPF_ALU64 | sys::BPF_ADD, 0, Operand::Register(7));
    let unless =
        |setting| Step::Skip(BPF_JMP | sys::BPF_JEQ, 2, Some(setting), Operand::Number(0), 1);
    let [off, none, on, plain] =
        [&[unless(0), add][..], &[], &[unless(1), add], &[add]].map(|it| {
            let mut code = program(it, &[], &[]);
            simplify(&mut code);
            (executed(&code), outcome(&code, &[[1, 10, 100, 1000]]))
        });
    assert_eq!((&none.1, &plain.1), (&Some(vec![1]), &Some(vec![11])));
    assert_eq!([off, on], [none, plain]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

    #[test]
    fn the_kernel_takes_a_simplified_program_and_gets_the_same_from_it(
        steps in steps(),
        ranks in prop::collection::vec(0..3u8, 0..40),
        summed in prop::collection::vec(1..FRAME, 0..4),
        arguments in prop::array::uniform8(prop::array::uniform4(prop_oneof![0..3u64, any::<u64>()])),
    ) {
        let mut code = program(&steps, &ranks, &summed);
        let expected = outcome(&code, &arguments).expect("the kernel refuses the original");
        let may_refuse = steps.iter().any(|it| matches!(it, Step::Exit | Step::CallFunction));
        prop_assert!(simplify(&mut code) || may_refuse);
        prop_assert_eq!(outcome(&code, &arguments), Some(expected));
    }
}
