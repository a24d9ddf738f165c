//! Walks a copied stack from frame to frame, and notes the rules that it used.

use super::arch::{self, Arch, CloneSide, REGISTERS};
use super::row::{Exit, Row, Values};
use super::sites::Sites;
use super::{Base, Code, Registers, Rule, StackCopy, Unwound, UserFrame};

/// Unwinds stack copies, keeping each binary's tables while the binary lives.
pub struct Unwinder {
    arch: &'static Arch,
    signal: Row,
    frame_pointer: Row,
    sites: Sites,
}

impl Default for Unwinder {
    fn default() -> Self {
        Self::new(&arch::HOST)
    }
}

impl Unwinder {
    pub fn new(arch: &'static Arch) -> Self {
        let (signal, frame_pointer) = (Row::signal(arch), Row::frame_pointer(arch));
        Self { arch, signal, frame_pointer, sites: Sites::new(arch) }
    }

    /// Finishes a stack. `code` is asked about lookup addresses.
    pub fn unwind<'a>(
        &mut self,
        registers: &Registers,
        stack: &StackCopy,
        code: &dyn Fn(u64) -> Code<'a>,
        max_frames: usize,
    ) -> Unwound {
        let arch = self.arch;
        let (mut values, mut interrupted, mut clone_side) = first_frame(arch, registers);
        let mut unwound = Unwound::default();
        // Where the last step was our own inference: how many rules there were before it.
        let mut unproven = None;
        while let Some(address) = values[arch.ip] {
            let frame = UserFrame { address, interrupted };
            let site = self.sites.get(code(frame.lookup()), interrupted);
            let Some(site) = site.filter(|site| unproven.is_none() || site.is_return_target) else {
                unwound.rules.truncate(unproven.unwrap_or(usize::MAX));
                break;
            };
            if unwound.frames.len() == max_frames {
                break;
            }
            unwound.frames.push(frame);
            unwound.stack_pointers.push(values[arch.sp].unwrap_or(0));
            let clone_side = clone_side.take();
            let (row, rule) = match &site.exit {
                _ if clone_side == Some(CloneSide::Child) => (None, Some(Rule::Outermost)),
                Exit::Recorded(row) | Exit::Inferred(row) => (Some(row), row.rule(arch, address)),
                Exit::FramePointer => {
                    (Some(&self.frame_pointer), Some(record_at(Base::FramePointer)))
                }
                Exit::StackSwitch => {
                    (Some(&self.frame_pointer), Some(record_at(Base::FramePointerElsewhere)))
                }
                Exit::Signal => (Some(&self.signal), Some(Rule::Signal)),
                Exit::Outermost => (None, Some(Rule::Outermost)),
                Exit::DeadEnd => (None, Some(Rule::DeadEnd)),
            };
            let is_inferred = matches!(site.exit, Exit::Inferred(_) | Exit::FramePointer);
            unproven = is_inferred.then_some(unwound.rules.len());
            // No one rule serves both threads that come back from a clone.
            if let (Some(rule), None) = (rule, clone_side) {
                unwound.rules.push((frame.lookup(), rule));
            }
            let Some(row) = row else {
                unwound.complete = rule == Some(Rule::Outermost);
                break;
            };
            let Some(caller) = row.step(arch, &values, stack) else { break };
            if caller[arch.ip] == Some(0) {
                // The ABI's other way to mark the end, which an inferred step may hit by accident.
                unwound.complete = matches!(site.exit, Exit::Recorded(_));
                unwound.rules.truncate(unproven.unwrap_or(usize::MAX));
                break;
            }
            let stands_still =
                caller[arch.sp] == values[arch.sp] && caller[arch.ip] == Some(address);
            if stands_still || is_inferred && caller[arch.sp] < values[arch.sp] {
                break;
            }
            (values, interrupted) = (caller, site.exit == Exit::Signal);
        }
        unwound
    }

    /// Evicts. Called at every drain.
    pub fn sweep(&mut self) {
        self.sites.sweep();
    }
}

/// The rule for a frame record.
fn record_at(base: Base) -> Rule {
    Rule::Step { base, offset: 16, saved_fp: Some(16), saved_return: Some(8) }
}

fn first_frame(arch: &Arch, registers: &Registers) -> (Values, bool, Option<CloneSide>) {
    let mut values = [None; REGISTERS];
    match *registers {
        Registers::All(ref words) => {
            for (register, &word) in arch.pt_regs.iter().zip(words) {
                if let Some(register) = *register {
                    values[register] = Some(word);
                }
            }
            (values, true, (arch.clone_side)(words))
        }
        Registers::Frame { ip, sp, fp, interrupted } => {
            values[arch.ip] = Some(ip & arch.address_mask);
            (values[arch.sp], values[arch.fp]) = (Some(sp), Some(fp));
            (values, interrupted, None)
        }
    }
}
