//! Keeps each process's space in step with what it maps.

use super::{Finished, PATIENCE, StackFinisher};
use crate::capture::{Event, Mapped};
use crate::model::{Mapping, Name, Pid, Tid};
use crate::resolve::process::REREAD_AFTER;
use crate::resolve::remaps::Remap;
use crate::resolve::space::{Region, RegionFile};
use crate::symbols::{Binary, MappedFile, PerfMap};
use crate::target::proc_maps::{self, Line};
use crate::target::text_copy::{self, Anchor};
use crate::tasks::Host;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A process whose mmap lock did not come free is left alone for this long.
pub(super) const REST_WHEN_LOCKED: Duration = Duration::from_secs(30);
/// A stack walk that began just before the kernel was told of a new generation has ended by then.
const LONGEST_WALK: Duration = Duration::from_millis(100);

/// Whether a mapping's name is that of a file, as opposed to anonymous or shared memory.
fn names_a_file(mapped: &Mapped) -> bool {
    let name = mapped.path.as_os_str().as_encoded_bytes();
    let anonymous = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV"];
    mapped.path.is_absolute() && !anonymous.iter().any(|start| name.starts_with(start.as_bytes()))
}

impl<F: FnMut(Finished)> StackFinisher<F> {
    pub(super) fn read_maps(&mut self, pid: Pid, thread: Tid) {
        let read =
            move || (proc_maps::read(pid, thread), std::fs::read(format!("/proc/{pid}/comm")));
        let answer = self.deadline.run(PATIENCE, read);
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let Some((maps, name)) = answer else {
            tracing::warn!("the memory of process {pid} is locked, so its stacks lack names");
            // Try again once there is a stack to finish, but not so soon as to hold all others up.
            (process.gaps, process.rest_until) =
                (u64::MAX, Some(Instant::now() + REST_WHEN_LOCKED));
            return;
        };
        let (thread, text) = maps.unwrap_or((thread, Vec::new()));
        (process.thread, process.gaps) = (thread, self.gaps);
        process.rest_until = Some(Instant::now() + REREAD_AFTER);

        let lines: Vec<_> = proc_maps::lines(pid, self.now, &text).collect();
        for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.is_code) {
            let is_loaded_file = |line: &&Line| line.is_private && names_a_file(&line.mapped);
            let beside = [index.wrapping_sub(1), index + 1].map(|index| lines.get(index));
            let beside = beside.into_iter().flatten().filter(is_loaded_file);
            self.map(&line.mapped, &beside.map(|line| &line.mapped).collect::<Vec<_>>());
        }
        if let Some(name) = name.unwrap_or_default().strip_suffix(b"\n") {
            let name = Name::from_bytes(name);
            (self.pass_on)(Finished::Event(Event::Named { pid, name, exec: false }));
        }
    }

    /// Takes a mapping of code. `beside` are the files that are known to be mapped next to it.
    pub(super) fn map(&mut self, mapped: &Mapped, beside: &[&Mapped]) {
        if mapped.range.is_empty() || !self.processes.contains_key(&mapped.pid) {
            return;
        }
        let is_binary = names_a_file(mapped) || mapped.path.as_os_str() == "[vdso]";
        let binary = is_binary.then(|| self.open(mapped));
        let is_elf = binary.as_ref().is_some_and(|binary| binary.elf().is_some());
        if !is_elf && let Some((original, binary)) = self.find_original(mapped, beside) {
            return self.add_region(&original, Some(binary));
        }
        // A JIT that maps its code twice keeps it in a memfd, which is no ELF file.
        let is_memory =
            !is_elf && mapped.path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        self.add_region(mapped, binary.filter(|_| !is_memory));
    }

    fn add_region(&mut self, mapped: &Mapped, binary: Option<Arc<Binary>>) {
        let Mapped { pid, time, range: Range { start, end }, .. } = *mapped;
        let Some(process) = self.processes.get_mut(&pid) else { return };
        let (module, file_offset) = match &binary {
            Some(binary) => (binary.module().clone(), mapped.file_offset),
            None => (self.anonymous.clone(), start),
        };
        let file = binary.as_ref().map(|binary| {
            Arc::new(RegionFile {
                known: binary.known().clone(),
                identity: mapped.identity.clone(),
            })
        });
        let region =
            Region { mapping: Arc::new(Mapping { start, end, file_offset, module }), file };

        if process.space.borrow().is_contradicted_by(&region) {
            let mut space = process.space.borrow().clone();
            self.remaps += 1;
            space.generation = space.generation.map(|old| old.successor(pid, self.remaps));
            process.move_to(pid, Rc::new(RefCell::new(space)), &mut *self.generations);
            process.watch.code_size = None;
        }
        // Until the kernel has moved on, it may meet this code under a former generation.
        for (space, _) in process.former.iter().filter(|(_, left)| time.since(*left) < LONGEST_WALK)
        {
            if let Some(generation) = space.borrow().generation {
                (self.pass_on)(Finished::Remap(Remap { pid, generation, range: start..end, time }));
            }
        }
        let is_new = !process.space.borrow().has(&region);
        if let Some(binary) = binary {
            if is_new && let Some(runtime) = self.runtimes.find(&binary, &region.mapping) {
                process.space.borrow_mut().runtime = Some(runtime);
            }
            if process.host.is_none() {
                process.host = Host::of(pid, time, &binary, &region.mapping);
                process.host.clone().map(Finished::Host).into_iter().for_each(&mut self.pass_on);
            }
            process.files.hold(binary, mapped);
            // It may be unmapped again before the next look at the size.
            process.watch.code_size = None;
        } else if mapped.path.as_os_str() != "[vsyscall]" {
            // By its first stack through JIT code, the process and its /tmp may be gone.
            process.perf_map.get_or_insert_with(|| PerfMap::of(pid));
        }
        if is_new {
            process.space.borrow_mut().insert(region);
        }
        self.runtimes.announce(&process.space);
        self.prepare_runtime(pid);
    }

    pub(super) fn open(&mut self, mapped: &Mapped) -> Arc<Binary> {
        self.stir();
        let Mapped { pid, range, path, identity, .. } = mapped;
        let parent = |pid: &Pid| self.processes.get(pid)?.parent;
        let thread = self.processes.get(pid).map(|process| Pid(process.thread.0));
        let ancestors = std::iter::successors(parent(pid), parent).take(4);
        let neighbours: Vec<_> = thread.filter(|t| t != pid).into_iter().chain(ancestors).collect();
        let (range, identity) = (range.clone(), identity.clone());
        self.binaries.open(&MappedFile {
            pid: *pid,
            neighbours: &neighbours,
            range,
            path,
            identity,
        })
    }

    /// If this memory holds a copy of the file that lay there or lies beside it: the mapping that
    /// it stands in for, and that file.
    fn find_original(
        &mut self,
        mapped: &Mapped,
        beside: &[&Mapped],
    ) -> Option<(Mapped, Arc<Binary>)> {
        let process = self.processes.get(&mapped.pid)?;
        let thread = process.thread;
        let covered = process
            .space
            .borrow()
            .file_within(&mapped.range)
            .and_then(|region| region.as_mapped(mapped.pid, mapped.time));
        for file in covered.iter().chain(beside.iter().copied()) {
            let (binary, range) = (self.open(file), mapped.range.clone());
            let anchor = Anchor { address: file.range.start, file_offset: file.file_offset };
            let compared = binary.clone();
            let find = move || text_copy::find(thread, &range, &compared, anchor);
            if let Some((range, file_offset)) = self.deadline.run(PATIENCE, find)? {
                let (path, identity) = (file.path.clone(), file.identity.clone());
                return Some((Mapped { range, file_offset, path, identity, ..*mapped }, binary));
            }
        }
        None
    }
}
