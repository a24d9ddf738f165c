//! How to get from a frame's registers to its caller's, whatever table or code told us.

use super::arch::{Arch, REGISTERS, Register};
use super::{Base, Recipe, StackCopy};
use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Piece};

/// The registers of one frame, where they are known.
pub type Values = [Option<u64>; REGISTERS];

/// How a value of the caller's is found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    /// One of this frame's registers plus an offset.
    Register(Register, i64),
    /// The CFA plus an offset.
    Cfa(i64),
    /// The word at the CFA plus an offset.
    Saved(i64),
    /// The result of a DWARF expression.
    Computed(Box<[u8]>),
    /// The word at the result of a DWARF expression.
    SavedAtComputed(Box<[u8]>),
}

/// How a frame at one code address is left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// By a row that the compiler wrote down.
    Recorded(Row),
    /// By a row that we worked out, so the caller that it gives is checked.
    Inferred(Row),
    FramePointer,
    /// By the frame pointer, onto another stack.
    StackSwitch,
    Signal,
    Outermost,
    /// It is no frame: a coroutine library planted this return address.
    Planted,
    DeadEnd,
}

/// The step out of one frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The caller's stack pointer, unless `changed` has one.
    pub cfa: Value,
    pub return_address: Value,
    /// The registers whose value in the caller differs.
    pub changed: Box<[(Register, Value)]>,
}

impl Row {
    /// A frame record at the frame pointer: the caller's frame pointer, then the return address.
    pub fn frame_pointer(arch: &Arch) -> Self {
        let value = |register| if register == arch.fp { Value::Saved(-16) } else { Value::Unknown };
        Self {
            cfa: Value::Register(arch.fp, 16),
            return_address: Value::Saved(-8),
            changed: arch.preserved.iter().map(|&register| (register, value(register))).collect(),
        }
    }

    /// The kernel's signal frame at the stack pointer.
    pub fn signal(arch: &Arch) -> Self {
        let (start, words) = arch.signal_context;
        let places = words.iter().zip((start..).step_by(8));
        let changed = places.filter_map(|(&word, offset)| Some((word?, Value::Saved(offset))));
        let mut row = Self {
            cfa: Value::Register(arch.sp, 0),
            return_address: Value::Unknown,
            changed: changed.collect(),
        };
        row.return_address = row.of(arch.ip).cloned().unwrap_or(Value::Unknown);
        row
    }

    /// glibc's lazy binding on aarch64 leaves out of its CFA the two words that the PLT pushed,
    /// and so has its return address above its own frame.
    pub fn mended(mut self) -> Self {
        if let (Value::Register(_, size), Value::Saved(8)) = (&mut self.cfa, &self.return_address) {
            *size = size.wrapping_add(16);
            self.return_address = Value::Saved(-8);
            for (_, value) in &mut self.changed {
                if let Value::Saved(offset) = value {
                    *offset = offset.wrapping_sub(16);
                }
            }
        }
        self
    }

    fn of(&self, register: Register) -> Option<&Value> {
        self.changed.iter().find(|(changed, _)| *changed == register).map(|(_, value)| value)
    }

    /// The caller's registers. `None` where the copy or the known registers do not suffice.
    pub fn step(&self, arch: &Arch, values: &Values, stack: &StackCopy) -> Option<Values> {
        let mut frame = Frame { values, stack, cfa: None };
        frame.cfa = Some(frame.find(&self.cfa)?);
        let mut caller = *values;
        caller[arch.sp] = frame.cfa;
        if let Some(link) = arch.link {
            caller[link] = None;
        }
        for (register, value) in &self.changed {
            caller[*register] = frame.find(value);
        }
        caller[arch.ip] = Some(frame.find(&self.return_address)? & arch.address_mask);
        Some(caller)
    }

    /// Where on the stack the return address lies.
    pub fn return_slot(&self, values: &Values) -> Option<u64> {
        let (&Value::Register(base, size), &Value::Saved(offset)) =
            (&self.cfa, &self.return_address)
        else {
            return None;
        };
        Some(values[base]?.wrapping_add_signed(size.wrapping_add(offset)))
    }

    /// The same step at `ip` as a recipe for the kernel, if a recipe can express it.
    pub fn recipe(&self, arch: &Arch, ip: u64) -> Option<Recipe> {
        let (base, offset) = match &self.cfa {
            Value::Register(register, offset) if *register == arch.sp => {
                (Base::StackPointer, *offset)
            }
            Value::Register(register, offset) if *register == arch.fp => {
                (Base::FramePointer, *offset)
            }
            Value::Computed(_) => (Base::StackPointer, self.computed_size(arch, ip)?),
            _ => return None,
        };
        let saved_fp = match self.of(arch.fp) {
            // A frame pointer that is not kept is one that no caller relies on.
            None | Some(Value::Unknown) => None,
            Some(Value::Saved(offset)) => Some(distance(offset.checked_neg()?)?),
            Some(_) => return None,
        };
        let saved_return = match self.return_address {
            Value::Saved(offset) => Some(distance(offset.checked_neg()?)?),
            Value::Register(register, 0) if Some(register) == arch.link => None,
            _ => return None,
        };
        let offset = distance(offset).filter(|_| self.of(arch.sp).is_none())?;
        Some(Recipe::Step { base, offset, saved_fp, saved_return })
    }

    /// A PLT entry computes its CFA from sp and ip alone, which at one ip is a fixed size.
    fn computed_size(&self, arch: &Arch, ip: u64) -> Option<i64> {
        let size_at = |sp: u64| {
            let mut values = [None; REGISTERS];
            (values[arch.ip], values[arch.sp]) = (Some(ip), Some(sp));
            let frame = Frame { values: &values, stack: &StackCopy::default(), cfa: None };
            Some(frame.find(&self.cfa)?.wrapping_sub(sp) as i64)
        };
        size_at(0x1000_0000).filter(|&size| Some(size) == size_at(0x2fff_fff8))
    }
}

/// A number of bytes that a recipe can hold.
fn distance(bytes: i64) -> Option<u32> {
    u32::try_from(bytes).ok().filter(|bytes| bytes % 8 == 0 && *bytes < 8 << 20)
}

/// All that a value can be found from.
struct Frame<'a> {
    values: &'a Values,
    stack: &'a StackCopy,
    cfa: Option<u64>,
}

impl Frame<'_> {
    fn find(&self, value: &Value) -> Option<u64> {
        match value {
            Value::Unknown => None,
            Value::Register(from, offset) => Some(self.values[*from]?.wrapping_add_signed(*offset)),
            Value::Cfa(offset) => Some(self.cfa?.wrapping_add_signed(*offset)),
            Value::Saved(offset) => self.stack.word(self.cfa?.wrapping_add_signed(*offset)),
            Value::Computed(expression) => self.evaluate(expression),
            Value::SavedAtComputed(expression) => self.stack.word(self.evaluate(expression)?),
        }
    }

    fn evaluate(&self, expression: &[u8]) -> Option<u64> {
        let encoding =
            gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
        let mut evaluation =
            gimli::Evaluation::new(EndianSlice::new(expression, LittleEndian), encoding);
        evaluation.set_max_iterations(256);
        if let Some(cfa) = self.cfa {
            evaluation.set_initial_value(cfa);
        }
        let mut state = evaluation.evaluate().ok()?;
        loop {
            state = match state {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    let value = (*self.values.get(usize::from(register.0))?)?;
                    evaluation.resume_with_register(gimli::Value::Generic(value)).ok()?
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    let value = self.stack.word(address)? & (u64::MAX >> (64 - 8 * size));
                    evaluation.resume_with_memory(gimli::Value::Generic(value)).ok()?
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [Piece { location: Location::Address { address }, .. }] => Some(*address),
            _ => None,
        }
    }
}
