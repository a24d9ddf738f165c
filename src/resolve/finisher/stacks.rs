//! Finishes a user stack, and ties its frames to their regions.

use super::{Finished, FinishedStack, StackFinisher};
use crate::capture::{Copied, MAX_FRAMES, UserStack, Walk};
use crate::model::{Pid, Tid};
use crate::resolve::space::{Region, Space};
use crate::runtime::InterpretedStack;
use crate::symbols::{Binary, PerfMap};
use crate::unwind::{Code, Reach, Unwound, UserFrame};
use std::cell::RefCell;
use std::sync::Arc;

impl<F: FnMut(Finished)> StackFinisher<F> {
    pub(super) fn finish(&mut self, stack: UserStack) {
        let UserStack { id, pid, mut generation, mut frames, mut stack_pointers, .. } = stack;
        let thread = self.processes.get(&pid).map_or(Tid(pid.0), |process| process.thread);
        let mut space = self.space_of(pid, thread, generation);
        if self.processes.get(&pid).is_some_and(|it| it.gaps != self.gaps && it.may_be_read()) {
            self.read_maps(pid, thread);
        }
        self.prepare_runtime(pid);
        if stack.wants_hints {
            self.give_hints(pid);
        }
        if let Some(address) = stack.unread {
            self.bring_in(pid, address);
        }
        let Some(process) = self.processes.get(&pid) else { return };

        let mut files = Vec::new();
        let mut complete = matches!(stack.walk, Walk::Complete);
        if let Walk::Copied(copied) = stack.walk {
            space = process.space.clone();
            let current = space.borrow().generation.unwrap_or(generation);
            if frames.is_empty() {
                generation = current;
            }
            let room = MAX_FRAMES.saturating_sub(frames.len());
            let rest =
                self.unwind(pid, &space.borrow(), &copied, &stack.interpreted, room, &mut files);
            for mut lesson in rest.lessons {
                if let Reach::Range(range) = &mut lesson.reach
                    && let Some(region) = space.borrow().region_at(lesson.address)
                {
                    *range =
                        range.start.max(region.mapping.start)..range.end.min(region.mapping.end);
                }
                self.recipes.learn(current, &lesson, copied.anywhere);
            }
            frames.extend(rest.frames);
            stack_pointers.extend(rest.stack_pointers);
            complete = rest.complete;
        }

        let space = space.borrow();
        let site = |&frame: &UserFrame| Some((frame, space.region_at(frame.lookup())?.clone()));
        let mut sites = Vec::with_capacity(frames.len());
        sites.extend(frames.iter().map_while(site));
        for run in sites.chunk_by(|a, b| Arc::ptr_eq(&a.1.mapping, &b.1.mapping)) {
            self.add_file(pid, &run[0].1, &mut files);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let jit = sites.iter().any(|(_, region)| region.file.is_none());
        let perf_map =
            jit.then(|| process.perf_map.get_or_insert_with(|| PerfMap::of(pid)).clone());
        let complete = complete && sites.len() == frames.len() && !stack.interpreted.truncated;
        stack_pointers.truncate(sites.len());
        let mut interpreted = stack.interpreted;
        if let Some(code) = space.runtime.as_ref().map(|found| found.interpreter.loop_code()) {
            let calls = sites.iter().zip(&stack_pointers);
            let loops = calls.filter(|((site, _), _)| code.contains(&site.lookup()));
            interpreted.anchor_in_loops(loops.map(|(_, &stack_pointer)| stack_pointer));
        }
        let interpreted = interpreted.place(&stack_pointers);
        let stack = FinishedStack { id, generation, sites, interpreted, perf_map, complete };
        self.has_lent_files = true;
        (self.pass_on)(Finished::UserStack(Box::new(stack), files));
    }

    /// Unwinds a copy. At a file that is not open, it adds that to `files` and starts again.
    fn unwind(
        &mut self,
        pid: Pid,
        space: &Space,
        Copied { registers, memory, .. }: &Copied,
        interpreted: &InterpretedStack,
        room: usize,
        files: &mut Vec<Arc<Binary>>,
    ) -> Unwound {
        // Without frames from its walker, a runtime's code is like any other without a file.
        let runtime = space.runtime.as_ref().filter(|_| !interpreted.frames.is_empty());
        let generated = runtime.map_or(0..0, |found| found.interpreter.generated_code());
        let ends: Vec<_> = interpreted.frames.iter().filter_map(|frame| frame.anchor).collect();
        loop {
            let held = self.processes.get(&pid).map(|process| &process.files);
            let closed = RefCell::new(None);
            let code_at = |address| {
                if generated.contains(&address) {
                    return Code::Generated { ends: &ends };
                }
                let Some(region) = space.region_at(address) else { return Code::Unmapped };
                let Some(id) = region.file.as_ref().map(|file| file.known.id) else {
                    return Code::Anonymous;
                };
                let opened = || files.iter().find(|file| file.id() == id);
                let Some(binary) = held.and_then(|held| held.get(id)).or_else(opened) else {
                    closed.borrow_mut().get_or_insert(region);
                    return Code::Unmapped;
                };
                Code::File { binary, file_offset: region.file_offset(address) }
            };
            let unwound = self.unwinder.unwind(registers, memory, &code_at, room);
            match closed.into_inner() {
                Some(region) => self.add_file(pid, region, files),
                None => return unwound,
            }
        }
    }

    /// Adds a region's file to `files`, open if it can be had.
    fn add_file(&mut self, pid: Pid, region: &Region, files: &mut Vec<Arc<Binary>>) {
        let Some(known) = region.file.as_ref().map(|file| &file.known) else { return };
        if files.iter().any(|file| file.id() == known.id) {
            return;
        }
        let held =
            self.processes.get(&pid).and_then(|process| process.files.get(known.id)).cloned();
        let reopen = || {
            let mapped =
                region.as_mapped(pid, self.now).filter(|_| !known.module.segments.is_empty())?;
            Some(self.open(&mapped)).filter(|binary| binary.id() == known.id)
        };
        files.push(held.or_else(reopen).unwrap_or_else(|| Arc::new(Binary::closed(known.clone()))));
    }
}
