//! Walks a copied stack from frame to frame, and notes the recipes that it used.

use super::arch::{self, Arch, CloneSide, REGISTERS};
use super::row::{Exit, Row, Values};
use super::sites::Sites;
use super::{Base, Code, Lesson, Reach, Recipe, Registers, StackCopy, Unwound, UserFrame};

/// The smallest page.
const PAGE_BYTES: u64 = 4096;
/// Stands for a return address whose slot is the first word beyond a stack's memory.
/// src/bpf/walk.h has the same number.
const NO_SLOT: u64 = 1;

/// Unwinds stack copies, keeping each binary's tables while the binary lives.
pub struct Unwinder {
    arch: &'static Arch,
    signal: Row,
    frame_pointer: Row,
    sites: Sites,
}

/// Why the last frame has no caller.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Orphaned {
    /// Its return address is this word, to which nothing can return.
    Stray(u64),
    /// The stack's memory ends inside its frame.
    EndOfMemory,
}

/// How the last frame was left.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Recorded,
    Inferred,
    /// By a frame pointer or a signal frame, which say nothing of a root.
    Other,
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
        // Where the last step was our own inference: how many recipes there were before it.
        let mut unproven = None;
        let (mut step, mut orphaned) = (Step::Other, None);
        while let Some(address) = values[arch.ip] {
            let frame = UserFrame { address, interrupted };
            let here = code(frame.lookup());
            if let Code::Generated { ends } = here {
                let Some(caller) = self.cross(values, ends, stack) else { break };
                (values, interrupted, unproven, step) = (caller, false, None, Step::Other);
                continue;
            }
            let site = self.sites.get(here, interrupted);
            let Some(site) = site.filter(|site| unproven.is_none() || site.is_return_target) else {
                orphaned = Some(Orphaned::Stray(address));
                break;
            };
            if site.exit == Exit::Planted {
                unwound.end_at_planted(None, address);
                break;
            }
            if unwound.frames.len() == max_frames {
                break;
            }
            unwound.frames.push(frame);
            unwound.stack_pointers.push(values[arch.sp].unwrap_or(0));
            let clone_side = clone_side.take();
            let (row, recipe) = match &site.exit {
                _ if clone_side == Some(CloneSide::Child) => (None, Some(Recipe::Outermost)),
                Exit::Recorded(row) | Exit::Inferred(row) => (Some(row), row.recipe(arch, address)),
                Exit::FramePointer => {
                    (Some(&self.frame_pointer), Some(record_at(Base::PresumedFramePointer)))
                }
                Exit::StackSwitch => {
                    (Some(&self.frame_pointer), Some(record_at(Base::FramePointerElsewhere)))
                }
                Exit::Signal => (Some(&self.signal), Some(Recipe::Signal)),
                Exit::Outermost | Exit::Planted => (None, Some(Recipe::Outermost)),
                Exit::DeadEnd => (None, Some(Recipe::DeadEnd)),
            };
            step = match site.exit {
                Exit::Recorded(_) => Step::Recorded,
                Exit::Inferred(_) => Step::Inferred,
                _ => Step::Other,
            };
            let is_inferred = matches!(site.exit, Exit::Inferred(_) | Exit::FramePointer);
            unproven = is_inferred.then_some(unwound.lessons.len());
            // No one recipe serves both threads that come back from a clone.
            if let (Some(recipe), None) = (recipe, clone_side) {
                unwound.lessons.push(Lesson {
                    address: frame.lookup(),
                    recipe,
                    reach: site.reach(frame),
                });
            }
            let Some(row) = row else {
                unwound.complete = recipe == Some(Recipe::Outermost);
                break;
            };
            let Some(caller) = row.step(arch, &values, stack) else {
                orphaned = row.return_slot(&values).and_then(|slot| beyond_memory(stack, slot));
                break;
            };
            if caller[arch.ip] == Some(0) {
                orphaned = Some(Orphaned::Stray(0));
                break;
            }
            let stands_still =
                caller[arch.sp] == values[arch.sp] && caller[arch.ip] == Some(address);
            if stands_still || is_inferred && caller[arch.sp] < values[arch.sp] {
                break;
            }
            (values, interrupted) = (caller, site.exit == Exit::Signal);
        }
        if let Some(orphaned) = orphaned {
            self.end_at_root(&mut unwound, step, orphaned, code);
            if !unwound.complete {
                unwound.lessons.truncate(unproven.unwrap_or(usize::MAX));
            }
        }
        unwound
    }

    /// The native frame beyond a run of generated ones. As `cross_generated` in src/bpf/walk.h.
    fn cross(&self, mut values: Values, ends: &[u64], stack: &StackCopy) -> Option<Values> {
        let sp = values[self.arch.sp]?;
        values[self.arch.fp] = ends.iter().find(|&&end| end > sp)?.checked_sub(16);
        self.frame_pointer.step(self.arch, &values, stack)
    }

    /// Completes a stack whose last frame has no caller, unless that may be for damage or a cut.
    fn end_at_root<'a>(
        &mut self,
        unwound: &mut Unwound,
        step: Step,
        orphaned: Orphaned,
        code: &dyn Fn(u64) -> Code<'a>,
    ) {
        let Some((&last, inner)) = unwound.frames.split_last() else { return };
        if let Some(&callee) = inner.last()
            && step == Step::Recorded
            && !last.interrupted
            && self.sites.may_be_planted(code(last.lookup()), code(callee.lookup()))
        {
            // It was no frame, then.
            unwound.frames.pop();
            unwound.stack_pointers.pop();
            unwound.lessons.retain(|lesson| lesson.address != last.lookup());
            return unwound.end_at_planted(Some(callee), last.address);
        }
        let Orphaned::Stray(word) = orphaned else { return };
        let is_root = match step {
            // The ABI's own way to mark the end.
            Step::Recorded if word == 0 => true,
            Step::Recorded => self.sites.never_returns(code(last.lookup()), last.interrupted),
            // A wrong inference finds stray words too, so it takes a second sign.
            Step::Inferred => {
                (word == 0 || self.sites.calls_through_pointer(code(last.lookup())))
                    && self.sites.never_returns(code(last.lookup()), last.interrupted)
            }
            Step::Other => false,
        };
        match word {
            _ if !is_root => {}
            // The kernel needs no recipe for that.
            0 => unwound.complete = true,
            _ => unwound.end_at_planted(Some(last), word),
        }
    }

    /// Evicts. Called at every drain.
    pub fn sweep(&mut self) {
        self.sites.sweep();
    }
}

impl Unwound {
    /// Ends the stack at a return address that no call left. With `root`, the kernel is to take the
    /// word for one only in that frame.
    fn end_at_planted(&mut self, root: Option<UserFrame>, word: u64) {
        // As `is_planted` in src/bpf/walk.h, whose top bit of an address is a flag.
        let scattered = (word & u64::MAX >> 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let address = scattered ^ root.map_or(0, UserFrame::lookup);
        self.lessons.push(Lesson { address, recipe: Recipe::Outermost, reach: Reach::Planted });
        self.complete = true;
    }
}

/// Whether a return address that the copy lacks lies just beyond the stack's memory. A copy is cut
/// at any word, and memory ends with a page.
fn beyond_memory(stack: &StackCopy, slot: u64) -> Option<Orphaned> {
    let page = slot - slot % PAGE_BYTES;
    if stack.byte(page).is_some() || stack.byte(page.checked_sub(1)?).is_none() {
        return None;
    }
    // No call leaves its return address at the start of a page, so that one was not swapped out.
    Some(if slot == page { Orphaned::Stray(NO_SLOT) } else { Orphaned::EndOfMemory })
}

/// The recipe for a frame record.
fn record_at(base: Base) -> Recipe {
    Recipe::Step { base, offset: 16, saved_fp: Some(16), saved_return: Some(8) }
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
