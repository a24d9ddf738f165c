//! What code tells of the root of a coroutine's stack.
//!
//! Nothing calls a coroutine's first function, so a library plants its return address or leaves the
//! slot as it is. A damaged stack looks the same, but for one thing: a root has nowhere to return
//! to, so its code never does.

use super::arch::{Effect, Flow, Instruction};
use super::cfi::Tables;
use super::flow::{decode, has_prologue};
use super::image::Image;
use super::row::{Exit, Row, Value};
use rustc_hash::FxHashSet;

/// How many instructions one question visits, and how many calls deep.
const MAX_INSTRUCTIONS: usize = 2048;
const MAX_CALLS: usize = 3;
/// How many instructions a switch may take to save its registers.
const MAX_SAVES: usize = 64;

/// Answers questions about the code of one file. In doubt, the answer is no.
pub struct Reader<'a> {
    image: &'a Image<'a>,
    tables: &'a mut Tables,
    instructions_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(image: &'a Image<'a>, tables: &'a mut Tables) -> Self {
        Self { image, tables, instructions_left: MAX_INSTRUCTIONS }
    }

    /// Whether every path from a frame's address traps, loops for ever or switches stacks before
    /// it returns.
    pub fn never_returns(&mut self, address: u64, after_call: bool) -> bool {
        after_call && self.is_past_function(address) || !self.may_return(address, MAX_CALLS)
    }

    /// Whether a return address lies in a trampoline: code without a frame that calls through a
    /// pointer and never returns. `exit` is what its tables or instructions say of its frame.
    pub fn is_trampoline(&mut self, address: u64, exit: &Exit) -> bool {
        let arch = self.image.arch;
        let is_frameless = match (exit, arch.link) {
            // Some libraries' tables lead on to the stack that resumed the coroutine.
            (Exit::Signal | Exit::Recorded(Row { cfa: Value::Computed(_), .. }), _) => {
                self.traps(address)
            }
            // Compiled code aligns the stack for such a call, and saves a link register.
            (Exit::Recorded(row) | Exit::Inferred(row), None) => {
                row.cfa == Value::Register(arch.sp, arch.call_size())
            }
            (Exit::Recorded(row) | Exit::Inferred(row), Some(link)) => {
                row.return_address == Value::Register(link, 0)
            }
            _ => *exit == Exit::DeadEnd,
        };
        is_frameless
            && self.follows_call_through_pointer(address)
            && self.never_returns(address, true)
    }

    /// Whether a return address that follows no call is a label to end a coroutine at.
    pub fn is_last_label(&mut self, address: u64, exit: &Exit) -> bool {
        match exit {
            Exit::Outermost => false,
            // A real signal trampoline does not return either.
            Exit::Signal => self.traps(address),
            _ => self.never_returns(address, false),
        }
    }

    fn traps(&self, address: u64) -> bool {
        decode(self.image, address).is_some_and(|instruction| instruction.flow == Flow::Trap)
    }

    pub fn follows_call_through_pointer(&self, address: u64) -> bool {
        self.image.call_before(address) == Some(Flow::Call(None))
    }

    /// Whether an address is a function's start, and a return address only if the last instruction
    /// of the function before has led to `callee`, which it does not call itself.
    pub fn may_be_planted(&mut self, address: u64, callee: Option<u64>) -> bool {
        let callee = callee.and_then(|inside| self.tables.function_start(self.image, inside));
        let is_called =
            callee.is_some() && self.image.call_before(address) == Some(Flow::Call(callee));
        !is_called && self.tables.starts_function(self.image, address)
    }

    fn may_return(&mut self, start: u64, calls_left: usize) -> bool {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![start]);
        while let Some(address) = pending.pop() {
            if !seen.insert(address) {
                continue;
            }
            let Some(instruction) = self.next_instruction(address) else { return true };
            let next = address + instruction.length;
            match instruction.flow {
                Flow::Return | Flow::Unknown => return true,
                Flow::Next => pending.push(next),
                Flow::Branch(target) => pending.extend([target, next]),
                Flow::Jump(target) if !self.switches_stacks(target) => pending.push(target),
                Flow::Call(target) if self.comes_back(target, next, calls_left) => {
                    pending.push(next);
                }
                Flow::Jump(_) | Flow::Call(_) | Flow::Trap => {}
            }
        }
        false
    }

    fn next_instruction(&mut self, address: u64) -> Option<Instruction> {
        self.instructions_left = self.instructions_left.checked_sub(1)?;
        decode(self.image, address)
    }

    /// Whether a call may go on at `next` without having left this stack.
    fn comes_back(&mut self, target: Option<u64>, next: u64, calls_left: usize) -> bool {
        if self.is_past_function(next) {
            return false;
        }
        let Some(target) = target.filter(|_| calls_left > 0) else { return true };
        !self.switches_stacks(target) && self.may_return(target, calls_left - 1)
    }

    /// Whether the call that ends at an address is the last instruction of its function.
    fn is_past_function(&mut self, address: u64) -> bool {
        let before = self.tables.function_start(self.image, address.wrapping_sub(1));
        match (before, self.tables.function_start(self.image, address)) {
            (None, None) => has_prologue(self.image, address),
            (before, after) => before != after,
        }
    }

    /// Whether code runs straight to taking its stack pointer from outside of its frame.
    fn switches_stacks(&self, mut address: u64) -> bool {
        let arch = self.image.arch;
        let is_outside = |register| register != arch.sp && !arch.preserved.contains(&register);
        let is_switch = |effect: &Effect| match *effect {
            Effect::Add { to, from, .. } | Effect::Load { to, base: from, .. } => {
                to == arch.sp && is_outside(from)
            }
            _ => false,
        };
        for _ in 0..MAX_SAVES {
            match decode(self.image, address) {
                Some(instruction) if instruction.effects.iter().any(is_switch) => return true,
                Some(Instruction { flow: Flow::Next, length, .. }) => address += length,
                _ => break,
            }
        }
        false
    }
}
