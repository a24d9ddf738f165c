//! Names the halves of stacks as they are defined, and joins them as waits ask for them. Equal
//! frames and stacks share one allocation for as long as they are in use.

use super::aging::Aging;
use super::kernel_stack::{KernelStack, SchedulerText};
use super::locate::{LocatedStack, Remap};
use super::scripts::Scripts;
use crate::capture::{Generation, MAX_FRAMES, StackId, StackIds};
use crate::model::{Ending, Frame, Mapping, Pid, Stack, Timestamp};
use crate::symbols::{LateFrames, Namer};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::Arc;

struct UserHalf {
    located: LocatedStack,
    frames: Vec<Arc<Frame>>,
    /// The period in which it was named. A JIT may write its perf map later.
    named_in: u64,
}

pub struct Stacks {
    namer: Namer,
    late: LateFrames,
    pub scripts: Scripts,
    scheduler: SchedulerText,
    kernel: Aging<StackId, Rc<KernelStack>>,
    user: Aging<StackId, UserHalf>,
    remaps: Aging<(Pid, Generation), Vec<Remap>>,
    /// By mapping, address and the address that was looked up. A frame keeps its mapping alive.
    frames: Aging<(*const Mapping, u64, u64), Arc<Frame>>,
    /// By a hash of their frames' allocations, which a stack keeps alive.
    whole: Aging<u64, Arc<Stack>>,
    hasher: RandomState,
    period: u64,
    /// The period that began with the latest download of a debug file.
    downloaded_in: u64,
}

impl Stacks {
    pub fn new(namer: Namer) -> Self {
        Self {
            scheduler: SchedulerText::of(namer.kernel_symbols()),
            namer,
            late: LateFrames::default(),
            scripts: Scripts::default(),
            kernel: Aging::default(),
            user: Aging::default(),
            remaps: Aging::default(),
            frames: Aging::default(),
            whole: Aging::default(),
            hasher: RandomState::new(),
            period: 0,
            downloaded_in: 0,
        }
    }

    pub fn define_kernel(&mut self, id: StackId, addresses: &[u64]) {
        let frames = addresses.iter().take(MAX_FRAMES).map(|&address| {
            let lookup = address.wrapping_sub(1);
            let mut name = || Frame { address, mapping: None, symbols: self.namer.kernel(lookup) };
            self.frames.get_or((std::ptr::null(), address, lookup), || Arc::new(name())).clone()
        });
        let stack = KernelStack::new(frames.collect(), &self.scheduler);
        self.kernel.insert(id, Rc::new(stack));
    }

    pub fn define_user(&mut self, located: LocatedStack) {
        let frames = name(&located, &mut self.namer, &mut self.late, &mut self.frames);
        let frames = self.scripts.weave(frames, &located.script);
        self.user.insert(located.id, UserHalf { located, frames, named_in: self.period });
    }

    pub fn remap(&mut self, remap: Remap) {
        self.remaps.get_or((remap.pid, remap.generation), Vec::new).push(remap);
    }

    pub fn kernel(&mut self, ids: StackIds) -> Option<Rc<KernelStack>> {
        self.kernel.get(&ids.kernel?).cloned()
    }

    /// The stack of a process's waits, the last of which ended at `time`.
    pub fn join(&mut self, ids: StackIds, pid: Pid, time: Timestamp) -> Arc<Stack> {
        let kernel = self.kernel(ids);
        let mut ending =
            if kernel.is_some() || ids.kernel.is_none() { Ending::Complete } else { Ending::Lost };
        let mut user = &[][..];
        match ids.user.map(|id| self.user.get(&id)) {
            None => {}
            Some(None) => ending = Ending::Lost,
            Some(Some(half)) => {
                let is_jit = half.located.perf_map.is_some();
                if half.named_in < if is_jit { self.period } else { self.downloaded_in } {
                    let frames =
                        name(&half.located, &mut self.namer, &mut self.late, &mut self.frames);
                    half.frames = self.scripts.weave(frames, &half.located.script);
                    half.named_in = self.period;
                }
                let remaps = self.remaps.get(&(pid, half.located.generation));
                let remaps = remaps.map_or(&[][..], |remaps| remaps);
                let replaced = half.frames.iter().position(|frame| {
                    remaps.iter().any(|r| r.time <= time && r.range.contains(&frame.address))
                });
                user = &half.frames[..replaced.unwrap_or(half.frames.len())];
                if ending == Ending::Complete && (replaced.is_some() || !half.located.complete) {
                    ending = Ending::Truncated;
                }
            }
        }
        let kernel = kernel.as_ref().map_or(&[][..], |kernel| &kernel.frames);
        let identity: Vec<_> = kernel.iter().chain(user).map(Arc::as_ptr).collect();
        let make = || Arc::new(Stack { kernel: kernel.to_vec(), user: user.to_vec(), ending });
        self.whole.get_or(self.hasher.hash_one((identity, ending)), make).clone()
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        self.period += 1;
        self.kernel.sweep();
        self.user.sweep();
        self.scripts.sweep();
        self.remaps.sweep();
        self.frames.sweep();
        self.whole.sweep();
        if self.namer.sweep() {
            self.frames = Aging::default();
            self.downloaded_in = self.period;
        }
        self.late.retry(&mut self.namer);
    }

    /// The frames whose names came after they had been passed on.
    pub fn into_late_frames(self) -> Vec<Arc<Frame>> {
        self.late.into_named()
    }
}

fn name(
    stack: &LocatedStack,
    namer: &mut Namer,
    late: &mut LateFrames,
    known: &mut Aging<(*const Mapping, u64, u64), Arc<Frame>>,
) -> Vec<Arc<Frame>> {
    let frames = stack.sites.iter().map(|(site, region)| {
        let (address, lookup) = (site.address, site.lookup());
        let key = (Arc::as_ptr(&region.mapping), address, lookup);
        let frame =
            |symbols| Arc::new(Frame { address, mapping: Some(region.mapping.clone()), symbols });
        if let Some(binary) = &region.binary {
            let name = || {
                let offset = region.file_offset(lookup);
                let frame = frame(namer.file(binary, offset));
                late.watch_file(namer, &frame, binary, offset);
                frame
            };
            return known.get_or(key, name).clone();
        }
        // A JIT reuses its memory, so ask every time.
        let symbols = stack.perf_map.as_ref().map(|map| namer.jit(map, lookup)).unwrap_or_default();
        let known = known.get_or(key, || frame(symbols.clone()));
        if known.symbols != symbols {
            *known = frame(symbols);
        }
        if let Some(map) = &stack.perf_map {
            late.watch_jit(known, map, lookup);
        }
        known.clone()
    });
    frames.collect()
}
