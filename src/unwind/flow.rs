//! Frames of code without unwind tables, such as musl's, worked out from its instructions.
//!
//! All paths through compiled code agree on where the stack pointer stands at an instruction. So
//! following any one path from there to a return, or from the function's start to there, and
//! keeping symbolic track of registers and stack slots, yields the row that a table would hold.

use super::arch::{Arch, Effect, Flow, Instruction, REGISTERS, Register};
use super::image::Image;
use super::row::{Row, Value};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::{ControlFlow, Range};

/// How many instructions one search visits.
const MAX_INSTRUCTIONS: usize = 4096;
/// How far before an address we look for its function's start, and how many starts we try.
const MAX_FUNCTION_BYTES: u64 = 16 << 10;
const MAX_STARTS: usize = 8;
/// How many instructions a prologue may take.
const MAX_PROLOGUE: usize = 32;
/// Both ABIs align the stack to this at a call.
const STACK_ALIGNMENT: i64 = 16;

/// The row at `address`, where a thread was `interrupted` or a call will return.
pub fn infer(image: &Image, address: u64, interrupted: bool) -> Option<Row> {
    to_return(image, address, interrupted).or_else(|| from_start(image, address, interrupted))
}

/// The straight run of instructions at a file's entry point.
pub fn entry_code(image: &Image) -> Range<u64> {
    let start = image.elf.entry;
    let (mut end, mut limit) = (start, if start == 0 { 0 } else { start.saturating_add(256) });
    while let Some(instruction) = decode(image, end).filter(|_| end < limit) {
        end += instruction.length;
        match instruction.flow {
            // musl's _start does not end: the function that it calls follows it.
            Flow::Call(Some(target)) if target >= end => limit = limit.min(target),
            Flow::Next | Flow::Call(_) => {}
            _ => break,
        }
    }
    start..end
}

pub fn decode(image: &Image, address: u64) -> Option<Instruction> {
    address.checked_add(64)?;
    (image.arch.decode)(&image.bytes(address, 15), address)
}

fn to_return(image: &Image, address: u64, interrupted: bool) -> Option<Row> {
    let arch = image.arch;
    let mut start = Path::new(address);
    if !interrupted {
        start.return_from_call(arch);
    }
    search(image, start, |path, returned| match returned.then(|| path.returned_row(arch)) {
        Some(Some(row)) => ControlFlow::Break(row),
        _ => ControlFlow::Continue(()),
    })
}

/// For functions that never return.
fn from_start(image: &Image, address: u64, interrupted: bool) -> Option<Row> {
    let arch = image.arch;
    let starts = possible_starts(image, address.checked_sub(u64::from(!interrupted))?);
    starts.filter(|&start| has_prologue(image, start)).take(MAX_STARTS).find_map(|start| {
        search(image, Path::at_function(arch, start), |path, returned| {
            let arrived = !returned && path.address == address && (interrupted || path.after_call);
            match arrived.then(|| path.entered_row(arch)) {
                Some(Some(row)) => ControlFlow::Break(row),
                _ => ControlFlow::Continue(()),
            }
        })
    })
}

/// The addresses up to `last`, nearest first, that the code before them need not fall through to.
fn possible_starts<'a>(image: &'a Image, last: u64) -> impl Iterator<Item = u64> + 'a {
    const CHUNK: u64 = 512;
    // Decoding that begins inside an instruction finds its stride after a few.
    const RUN_UP: u64 = 64;
    let first = image.segment_at(last).map_or(last, |segment| segment.address);
    let chunks = (last.saturating_sub(MAX_FUNCTION_BYTES).max(first) / CHUNK..=last / CHUNK).rev();
    chunks.flat_map(move |chunk| {
        let (low, high) = (chunk * CHUNK, last.min(chunk * CHUNK + (CHUNK - 1)));
        let base = low.saturating_sub(RUN_UP).max(first);
        let code = image.bytes(base, (high - base) as usize);
        let (mut done, mut starts) = (0, Vec::from_iter((base == first).then_some(first)));
        while done < code.len() {
            let found = (image.arch.decode)(&code[done..], base + done as u64);
            done += found.as_ref().map_or(image.arch.alignment, |found| found.length) as usize;
            if found.is_some_and(|found| !matches!(found.flow, Flow::Next | Flow::Branch(_))) {
                starts.push(base + done as u64);
            }
        }
        starts.into_iter().rev().filter(move |&start| start >= low)
    })
}

/// Whether the code at `start` builds a frame, as a block inside a function would not.
pub fn has_prologue(image: &Image, start: u64) -> bool {
    let arch = image.arch;
    let mut path = Path::at_function(arch, start);
    for _ in 0..MAX_PROLOGUE {
        let Some(instruction) = decode(image, path.address) else { return false };
        if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
            break;
        }
        instruction.effects.iter().for_each(|&effect| path.apply(arch, effect));
        path.address += instruction.length;
    }
    let return_address = Symbol::Sum(arch.return_column(), 0);
    let is_aligned = |register| {
        matches!(path.registers[register], Symbol::Sum(base, offset @ ..0)
            if base == arch.sp && offset % STACK_ALIGNMENT == 0)
    };
    (is_aligned(arch.sp) || is_aligned(arch.fp))
        && path.slots.iter().any(|&(_, value)| value == return_address)
}

/// Shows `visit` each path before each instruction, and after a return. Paths through fewer calls
/// come first, since a call may never return and leave us in the next function.
fn search(
    image: &Image,
    start: Path,
    visit: impl Fn(&Path, bool) -> ControlFlow<Row>,
) -> Option<Row> {
    let arch = image.arch;
    let mut seen = FxHashMap::default();
    let mut has_record = false;
    let mut paths = VecDeque::from([start]);
    while let Some(mut path) = paths.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        if let ControlFlow::Break(row) = visit(&path, false) {
            return Some(row);
        }
        let Entry::Vacant(first_visit) = seen.entry(path.address) else { continue };
        first_visit.insert((path.calls.len(), path.registers[arch.sp]));
        let Some(instruction) = decode(image, path.address) else { continue };
        instruction.effects.iter().for_each(|&effect| path.apply(arch, effect));
        path.address += instruction.length;
        path.after_call = false;
        match instruction.flow {
            Flow::Next => paths.push_front(path),
            Flow::Jump(address) => paths.push_front(Path { address, ..path }),
            Flow::Branch(address) => {
                // A loop that moves the stack pointer, as a stack probe does, runs who knows how often.
                let moved = |&(calls, sp): &(usize, Symbol)| {
                    calls == path.calls.len() && sp != path.registers[arch.sp]
                };
                if address < path.address && seen.get(&address).is_some_and(moved) {
                    path.apply(arch, Effect::Clobber(arch.sp));
                }
                paths.push_front(Path { address, ..path.clone() });
                paths.push_front(path);
            }
            Flow::Call(_) => {
                path.return_from_call(arch);
                paths.push_back(path);
            }
            Flow::Return => {
                if let ControlFlow::Break(row) = visit(&path, true) {
                    return Some(row);
                }
            }
            // V8's builtins unlink their frame record and jump on, never to return themselves.
            Flow::Unknown | Flow::Trap if path.registers[arch.fp] == Symbol::Word(arch.fp, 0) => {
                has_record = true
            }
            Flow::Unknown | Flow::Trap => {}
        }
    }
    has_record.then(|| Row::frame_pointer(arch))
}

/// A value in terms of the registers and memory at the start of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symbol {
    Unknown,
    /// A register plus an offset.
    Sum(Register, i64),
    /// The word at a register plus an offset.
    Word(Register, i64),
}

impl Symbol {
    fn plus(self, more: i64) -> Self {
        match self {
            _ if more == 0 => self,
            Self::Sum(register, offset) => Self::Sum(register, offset.wrapping_add(more)),
            _ => Self::Unknown,
        }
    }
}

/// One way through the code, and what it has done so far.
#[derive(Clone)]
struct Path {
    address: u64,
    after_call: bool,
    registers: [Symbol; REGISTERS],
    /// What it stored, by address.
    slots: Vec<(Symbol, Symbol)>,
    /// The stack pointer at each call that it passed.
    calls: Vec<Symbol>,
    /// The last made-up register. These stand for unknown values, and are numbered past the real ones.
    fresh: Register,
}

impl Path {
    const MAX_SLOTS: usize = 64;

    fn new(address: u64) -> Self {
        let registers = std::array::from_fn(|register| Symbol::Sum(register, 0));
        Self {
            address,
            after_call: false,
            registers,
            slots: Vec::new(),
            calls: Vec::new(),
            fresh: REGISTERS,
        }
    }

    /// A path that starts with the call of a function, so that the first sp is the CFA.
    fn at_function(arch: &Arch, address: u64) -> Self {
        let mut path = Self::new(address);
        if arch.link.is_none() {
            path.apply(arch, Effect::Store { from: Some(arch.ip), base: arch.sp, offset: -8 });
            path.apply(arch, Effect::Add { to: arch.sp, from: arch.sp, offset: -8 });
            path.apply(arch, Effect::Clobber(arch.ip));
        }
        path
    }

    fn apply(&mut self, arch: &Arch, effect: Effect) {
        match effect {
            Effect::Add { to, from, offset } => {
                self.registers[to] = self.registers[from].plus(offset);
            }
            Effect::Load { to, base, offset } => {
                let place = self.registers[base].plus(offset);
                let stored = self.slots.iter().find(|(slot, _)| *slot == place);
                self.registers[to] = match (stored, place) {
                    (Some(&(_, value)), _) => value,
                    (None, Symbol::Sum(register, offset)) => Symbol::Word(register, offset),
                    (None, _) => Symbol::Unknown,
                };
            }
            Effect::Store { from, base, offset } => {
                let place @ Symbol::Sum(..) = self.registers[base].plus(offset) else { return };
                self.slots.retain(|(slot, _)| *slot != place);
                // Registers are saved first, so the slots that matter are never the ones dropped.
                if self.slots.len() < Self::MAX_SLOTS {
                    let value = from.map_or(Symbol::Unknown, |from| self.registers[from]);
                    self.slots.push((place, value));
                }
            }
            Effect::Clobber(register) => self.registers[register] = Symbol::Unknown,
        }
        // Pushes and pops still match on a stack pointer that has moved by who knows how much.
        if !matches!(self.registers[arch.sp], Symbol::Sum(..)) {
            self.fresh += 1;
            self.registers[arch.sp] = Symbol::Sum(self.fresh, 0);
        }
    }

    fn return_from_call(&mut self, arch: &Arch) {
        self.after_call = true;
        self.calls.push(self.registers[arch.sp]);
        for (register, value) in self.registers.iter_mut().enumerate() {
            if register != arch.sp && !arch.preserved.contains(&register) {
                *value = Symbol::Unknown;
            }
        }
    }

    /// The row at the start of a path that has just returned.
    fn returned_row(&self, arch: &Arch) -> Option<Row> {
        let (cfa, returned_to) = (self.registers[arch.sp], self.registers[arch.return_column()]);
        let Symbol::Sum(base @ ..REGISTERS, size) = cfa else {
            // V8's builtins drop their arguments as they return, but keep a frame record.
            let record = [Symbol::Word(arch.fp, 0), Symbol::Word(arch.fp, 8)];
            return ([self.registers[arch.fp], returned_to] == record)
                .then(|| Row::frame_pointer(arch));
        };
        // No function calls with its frame taken down: that call fell through into another function.
        let fell_through = arch.link.is_none() && self.calls.contains(&cfa.plus(-arch.call_size()));
        if fell_through || size < 0 {
            return None;
        }
        let value = |symbol| match symbol {
            Symbol::Sum(register @ ..REGISTERS, offset) => Value::Register(register, offset),
            Symbol::Word(register, offset) if register == base => {
                Value::Saved(offset.wrapping_sub(size))
            }
            _ => Value::Unknown,
        };
        row(arch, Value::Register(base, size), |register| value(self.registers[register]))
    }

    /// The row at the end of a path that began at its function's start.
    fn entered_row(&self, arch: &Arch) -> Option<Row> {
        let below_cfa = |symbol| match symbol {
            Symbol::Sum(register, offset) if register == arch.sp => Some(offset),
            _ => None,
        };
        // Falling through from the function before this one shows in the stack's alignment.
        let misaligned = |&sp: &Symbol| below_cfa(sp).is_some_and(|sp| sp % STACK_ALIGNMENT != 0);
        if self.calls.len() > usize::from(self.after_call) && self.calls.iter().any(misaligned) {
            return None;
        }
        let cfa = [arch.sp, arch.fp].into_iter().find_map(|base| {
            Some(Value::Register(base, below_cfa(self.registers[base])?.wrapping_neg()))
        })?;
        row(arch, cfa, |register| {
            let original = Symbol::Sum(register, 0);
            let saved = self.slots.iter().find(|(_, value)| *value == original);
            match saved.and_then(|&(slot, _)| below_cfa(slot)) {
                Some(offset) => Value::Saved(offset),
                None if self.registers[register] == original => Value::Register(register, 0),
                None => Value::Unknown,
            }
        })
    }
}

fn row(arch: &Arch, cfa: Value, in_caller: impl Fn(Register) -> Value) -> Option<Row> {
    let return_address = in_caller(arch.return_column());
    let values = arch.preserved.iter().map(|&register| (register, in_caller(register)));
    let changed = values.filter(|(register, value)| *value != Value::Register(*register, 0));
    (return_address != Value::Unknown).then(|| Row {
        cfa,
        return_address,
        changed: changed.collect(),
    })
}
