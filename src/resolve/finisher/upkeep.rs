//! What is done by the clock: letting go of files and processes, and answering the kernel's wish
//! for hints.

use super::mappings::REST_WHEN_LOCKED;
use super::{Finished, PATIENCE, StackFinisher};
use crate::capture::now;
use crate::model::{Pid, Timestamp};
use crate::resolve::held_files::Finding;
use crate::resolve::process::Process;
use crate::target::read_until_hole;
use std::time::{Duration, Instant};

/// Listing a process's threads is followed by a pause that is this many times as long.
const HINT_PAUSE_FACTOR: u32 = 100;
const LEAST_HINT_PAUSE: Duration = Duration::from_millis(20);

impl<F: FnMut(Finished)> StackFinisher<F> {
    /// All stacks from before `time` have been finished.
    pub(super) fn tick(&mut self, time: Timestamp) {
        let (mut changed, mut unanswered) = (Vec::new(), Vec::new());
        for (&pid, process) in &mut self.processes {
            let watch = &mut process.watch;
            if watch.releasing {
                watch.releasing = process.files.release(time);
            }
            if let Some(gone_at) = watch.gone_at {
                let map = process.perf_map.take_if(|_| gone_at <= time);
                map.map(Finished::JitEnded).into_iter().for_each(&mut self.pass_on);
                continue;
            }
            let size = watch.address_space.and_then(|space| self.code_sizes.of(space));
            if (size.is_none() || size != watch.code_size) && process.may_be_read() {
                process.watch.code_size = size;
                changed.push(pid);
            }
            unanswered.extend(process.wants_hints.then_some(pid));
        }
        changed.into_iter().for_each(|pid| self.look_at_files(pid));
        unanswered.into_iter().for_each(|pid| self.give_hints(pid));
        self.binaries.close_unused();
    }

    fn look_at_files(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let mapped = match self.deadline.run(PATIENCE, process.files.look(pid, process.thread)) {
            Some(Finding::AsBefore) => return,
            Some(Finding::Changed { thread, mapped }) => {
                process.thread = thread;
                mapped
            }
            Some(Finding::Gone) => {
                process.watch.gone_at = Some(now());
                Vec::new()
            }
            None => {
                process.watch.code_size = None;
                process.rest_until = Some(Instant::now() + REST_WHEN_LOCKED);
                return;
            }
        };
        process.files.keep_only(&mapped, now());
        process.watch.releasing = true;
    }

    /// Tells the kernel where the states of an interpreter's threads lie, now or at a later tick.
    pub(super) fn give_hints(&mut self, pid: Pid) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let space = process.space.borrow();
        let (Some(generation), Some(runtime)) = (space.generation, space.runtime.clone()) else {
            return;
        };
        let (thread, began) = (process.thread, Instant::now());
        process.wants_hints = process.next_hints.is_some_and(|next| began < next);
        if process.wants_hints {
            return;
        }
        let list = move || runtime.interpreter.hints(&|at, size| read_until_hole(thread, at, size));
        self.runtimes.hint(generation, pid, &self.deadline.run(PATIENCE, list).unwrap_or_default());
        process.next_hints =
            Some(began + (began.elapsed() * HINT_PAUSE_FACTOR).max(LEAST_HINT_PAUSE));
    }

    /// Forgets the processes that had no thread left at this drain.
    pub(super) fn sweep(&mut self) {
        let gone = |(&pid, process): (&Pid, &mut Process)| {
            (!std::mem::take(&mut process.alive)).then_some(pid)
        };
        for pid in self.processes.iter_mut().filter_map(gone).collect::<Vec<_>>() {
            self.forget(pid);
        }
        self.runtimes.sweep();
        self.binaries.sweep();
        self.unwinder.sweep();
    }
}
