//! Goroutines, from the runtime's list `allgs`.
//!
//! The program runs on meanwhile. So a goroutine's `g` is read before and after its stack, and a
//! reading counts only if the two agree.

mod layout;
mod objects;
mod stacks;
#[cfg(test)]
mod tests;
mod types;

use super::memory::{Extent, Memory, word_at, words};
use super::{List, Reading, Refusal, Scheduler, Spot};
use crate::model::{Ending, Mapping, Name, Stack, TaskState};
use crate::symbols::{Binary, GoTable};
use layout::{G, Layout};
use objects::Parked;
use stacks::Stacks;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

pub(super) const SCHEDULER: Scheduler =
    Scheduler { tasks: "goroutines", is_in: |elf| elf.section(".noptrdata").is_some(), open };

/// The most that is read of a stack, from its inner end.
const MAX_STACK: u64 = 64 << 10;
/// How often a goroutine is tried that moves while it is read.
const ATTEMPTS: usize = 3;
/// It costs less to read across a gap of this size than to begin anew behind it.
const SMALL_GAP: u64 = 2048;

/// Values of `g.atomicstatus`.
mod status {
    pub const IDLE: u64 = 0;
    pub const RUNNABLE: u64 = 1;
    pub const RUNNING: u64 = 2;
    pub const SYSCALL: u64 = 3;
    pub const WAITING: u64 = 4;
    pub const DEAD: u64 = 6;
    /// It runs, and its stack is being moved.
    pub const COPY_STACK: u64 = 8;
    pub const PREEMPTED: u64 = 9;
    pub const LEAKED: u64 = 10;
    pub const DEAD_EXTRA: u64 = 11;
    /// Without the bit that the collector sets while it scans the stack.
    pub const MASK: u64 = 0xfff;
}

struct Goroutines {
    layout: Layout,
    stacks: Stacks,
    /// The array of pointers, as of the last call of `length`.
    array: u64,
    lost: Arc<Stack>,
}

/// What matters of a `g`.
#[derive(Clone, Copy, PartialEq)]
struct Glimpse {
    address: u64,
    id: u64,
    status: u64,
    reason: u8,
    stints: u8,
    pc: u64,
    sp: u64,
    stack: (u64, u64),
    starts_at: u64,
    created_at: u64,
    waiting: u64,
}

fn open(
    binary: &Binary,
    mapping: &Arc<Mapping>,
    memory: &dyn Memory,
) -> Result<Box<dyn List>, Refusal> {
    let unknown = || Refusal::Never("its runtime's tables are not found".to_owned());
    let elf = binary.elf().ok_or_else(unknown)?;
    layout::check_version(elf)?;
    let sections = binary.go().and_then(GoTable::sections).ok_or_else(unknown)?;
    let bias = mapping.start.wrapping_sub(linked_at(binary, mapping).ok_or_else(unknown)?);
    let layout = Layout::find(elf, &sections, bias, memory)?;
    let lost = Arc::new(Stack { ending: Ending::Lost, ..Stack::default() });
    Ok(Box::new(Goroutines { layout, stacks: Stacks::new(mapping.clone(), bias), array: 0, lost }))
}

/// The file's own address for the start of a mapping of its code. That can lie before the segment,
/// in a page that it shares with another.
fn linked_at(binary: &Binary, mapping: &Mapping) -> Option<u64> {
    let mut code = binary.module().segments.iter().filter(|it| it.flags & 1 != 0);
    let segment =
        code.find(|it| mapping.file_offset < it.file_offset.saturating_add(it.file_size))?;
    Some(segment.address.wrapping_sub(segment.file_offset).wrapping_add(mapping.file_offset))
}

impl Glimpse {
    fn of(g: &G, address: u64, bytes: &[u8]) -> Option<Self> {
        let word = |offset| word_at(bytes, offset);
        let status = word(g.status)? & status::MASK;
        let (pc, sp) =
            if status == status::SYSCALL { (g.syscall_pc, g.syscall_sp) } else { (g.pc, g.sp) };
        Some(Self {
            address,
            id: word(g.id)?,
            status,
            reason: *bytes.get(g.reason)?,
            stints: *bytes.get(g.stints)?,
            pc: word(pc)?,
            sp: word(sp)?,
            stack: (word(g.stack_low)?, word(g.stack_high)?),
            starts_at: word(g.starts_at)?,
            created_at: word(g.created_at)?,
            waiting: word(g.waiting)?,
        })
    }

    /// `None` if no goroutine lives here.
    fn state(&self) -> Option<TaskState> {
        match self.status {
            status::IDLE | status::DEAD | status::DEAD_EXTRA => None,
            status::RUNNABLE | status::PREEMPTED => Some(TaskState::Runnable),
            status::RUNNING | status::COPY_STACK => Some(TaskState::Running),
            status::SYSCALL => Some(TaskState::InCall),
            _ => Some(TaskState::Parked),
        }
    }

    /// The same while it does not run, even if the collector moves its stack. A system call need
    /// not count as a stop, so there nothing tells one from the next.
    fn mark(&self) -> u64 {
        if !matches!(self.state(), Some(TaskState::Parked | TaskState::Runnable)) {
            return 0;
        }
        let (depth, hasher) = (self.stack.1.wrapping_sub(self.sp), rustc_hash::FxBuildHasher);
        hasher.hash_one((self.id, self.status, self.reason, self.stints, self.pc, depth)).max(1)
    }

    /// What there is to read of its stack. Nothing if its fields do not agree.
    fn extent(&self) -> Extent {
        let is_sound = (self.stack.0..self.stack.1).contains(&self.sp);
        (self.sp, if is_sound { (self.stack.1 - self.sp).min(MAX_STACK) as usize } else { 0 })
    }
}

/// The `g`s at these addresses. Neighbours are read together.
fn glimpses(
    g: &G,
    memory: &dyn Memory,
    addresses: impl Iterator<Item = u64>,
) -> Option<Vec<Glimpse>> {
    let mut extents = Vec::<Extent>::new();
    let (mut places, mut before) = (Vec::new(), 0);
    for address in addresses {
        let is_near =
            |(start, size): &&mut Extent| address.wrapping_sub(*start) <= *size as u64 + SMALL_GAP;
        let within = if let Some((start, size)) = extents.last_mut().filter(is_near) {
            let within = address.wrapping_sub(*start) as usize;
            *size = (*size).max(within + g.size);
            within
        } else {
            before += extents.last().map_or(0, |last| last.1);
            extents.push((address, g.size));
            0
        };
        places.push((address, before + within));
    }
    let bytes = memory.gather(&extents)?;
    places
        .into_iter()
        .map(|(address, at)| Glimpse::of(g, address, bytes.get(at..at + g.size)?))
        .collect()
}

impl List for Goroutines {
    fn length(&mut self, memory: &dyn Memory) -> Option<usize> {
        self.stacks.prune();
        let (array, length) = self.layout.list(memory)?;
        self.array = array;
        Some(length)
    }

    fn read(
        &mut self,
        binary: &Binary,
        memory: &dyn Memory,
        positions: Range<usize>,
        marks: &[u64],
    ) -> Option<Vec<Reading>> {
        let table = binary.go()?;
        let pointers = memory
            .bytes(self.array.wrapping_add(8 * positions.start as u64), 8 * positions.len())?;
        let mut readings = vec![Reading::Vacant; positions.len()];
        // The runtime makes room in its list before it stores a new pointer.
        let mut open: Vec<_> = words(&pointers).zip(0..).filter(|it| it.0 != 0).collect();
        open.sort_unstable();
        let first = glimpses(&self.layout.g, memory, open.iter().map(|it| it.0))?;
        let mut open: Vec<(usize, _)> = open.iter().map(|it| it.1).zip(first).collect();
        for attempt in 0..=ATTEMPTS {
            open.retain(|(at, g)| {
                readings[*at] = match g.state() {
                    None => Reading::Vacant,
                    Some(TaskState::Running) => self.running(table, g),
                    _ if g.mark() != 0 && marks.get(*at) == Some(&g.mark()) => Reading::Unmoved,
                    _ if attempt == ATTEMPTS => self.torn(table, g),
                    _ => return true,
                };
                false
            });
            if open.is_empty() {
                break;
            }
            let copies = memory.gather(&open.iter().map(|(_, g)| g.extent()).collect::<Vec<_>>());
            let mut later =
                glimpses(&self.layout.g, memory, open.iter().map(|(_, g)| g.address))?.into_iter();
            let mut copies = copies.as_deref().unwrap_or_default();
            open.retain_mut(|(at, g)| {
                let copy = copies.split_off(..g.extent().1).filter(|copy| !copy.is_empty());
                let earlier = std::mem::replace(g, later.next().unwrap_or(*g));
                let reading = copy
                    .filter(|_| earlier == *g)
                    .and_then(|it| self.standing(table, memory, g, it));
                reading.map(|reading| readings[*at] = reading).is_none()
            });
        }
        Some(readings)
    }
}

impl Goroutines {
    fn running(&mut self, table: &GoTable, g: &Glimpse) -> Reading {
        let kind = self.stacks.kind(table, g.starts_at, g.created_at, None);
        let stack = self.stacks.root_only(table, &"running".into(), g.starts_at);
        Reading::At(Spot { kind, stack, state: TaskState::Running, object: None }, 0)
    }

    fn torn(&mut self, table: &GoTable, g: &Glimpse) -> Reading {
        let kind = self.stacks.kind(table, g.starts_at, g.created_at, None);
        Reading::At(
            Spot { kind, stack: self.lost.clone(), state: TaskState::Parked, object: None },
            0,
        )
    }

    /// `None` if the copy may be torn after all.
    fn standing(
        &mut self,
        table: &GoTable,
        memory: &dyn Memory,
        g: &Glimpse,
        copy: &[u8],
    ) -> Option<Reading> {
        let (state, word) = (g.state()?, self.word_for(g)?);
        let known = self.stacks.walk(table, &word, g.pc, copy);
        let is_cut = known.stack.ending != Ending::Complete
            && (copy.len() as u64) < MAX_STACK
            && known.stack.user.len() < stacks::MAX_FRAMES;
        if known.stack.user.is_empty() || (is_cut && state == TaskState::InCall) {
            return None;
        }
        let parked = Parked { address: g.address, waiting: g.waiting, stack: copy };
        let (object, stack) =
            (known.clue.follow(&self.layout, memory, &parked), known.stack.clone());
        let kind = self.stacks.kind(table, g.starts_at, g.created_at, Some(&stack));
        Some(Reading::At(Spot { kind, stack, state, object }, g.mark()))
    }

    /// What the runtime's own dump calls its state.
    fn word_for(&self, g: &Glimpse) -> Option<Name> {
        let reason = self.layout.reasons.get(usize::from(g.reason)).filter(|it| !it.is_empty());
        match g.status {
            status::RUNNABLE => Some("runnable".into()),
            status::SYSCALL => Some("syscall".into()),
            status::PREEMPTED => Some("preempted".into()),
            status::WAITING | status::LEAKED => {
                Some(reason.cloned().unwrap_or_else(|| "waiting".into()))
            }
            _ => None,
        }
    }
}
