//! Tells perf of threads, cgroups and mappings, just ahead of the samples that need them.
//!
//! It keeps what perf believes, and writes a record wherever a sample needs something else. That
//! one rule covers renames, exec, a library loaded over another, and reused ids.

use super::abi::{self, Put, misc, record};
use crate::model::{
    BuildId, Cgroup, CgroupId, Ending, Life, LifeEvent, Mapping, Module, Name, Pid, Thread, Tid,
    Timestamp, Wait,
};
use libc::{PF_R, PF_W, PF_X};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

const PAGE: u64 = 4096;
/// Beyond this many threads and cgroups all is forgotten, and told again when needed.
const MEMORY_LIMIT: usize = 1 << 18;

/// An address that no process maps, in a made-up mapping that bears the marker's name.
pub fn marker_address(ending: Ending) -> Option<u64> {
    match ending {
        Ending::Complete => None,
        Ending::Truncated => Some(PAGE),
        Ending::Lost => Some(2 * PAGE),
        Ending::Unsampled => Some(3 * PAGE),
    }
}

#[derive(Default)]
struct Process {
    threads: FxHashSet<Tid>,
    mappings: Vec<Arc<Mapping>>,
    markers: Vec<Ending>,
    /// perf keeps a process's mappings with its main thread, so that one leaves last.
    leader_exited: bool,
}

/// What perf has been told.
pub struct Announcer {
    clock: Clock,
    threads: FxHashMap<Tid, (Pid, Option<Name>)>,
    processes: FxHashMap<Pid, Process>,
    cgroups: FxHashSet<CgroupId>,
    build_ids: BTreeMap<PathBuf, BuildId>,
}

/// Hands out times that never go back.
struct Clock {
    now: Timestamp,
    sampled: bool,
}

impl Clock {
    /// hotspot applies a mapping to all samples of its instant, so other records come later.
    fn for_record(&mut self, time: Timestamp) -> Timestamp {
        let step = std::mem::take(&mut self.sampled);
        self.now = time.max(Timestamp(self.now.0.saturating_add(step.into())));
        self.now
    }

    fn for_sample(&mut self, time: Timestamp) -> Timestamp {
        self.sampled = true;
        self.now = self.now.max(time);
        self.now
    }
}

impl Announcer {
    pub fn new(start: Timestamp) -> Self {
        Self {
            clock: Clock { now: start, sampled: false },
            threads: FxHashMap::default(),
            processes: FxHashMap::default(),
            cgroups: FxHashSet::default(),
            build_ids: BTreeMap::new(),
        }
    }

    /// The binaries told of so far.
    pub fn build_ids(&self) -> &BTreeMap<PathBuf, BuildId> {
        &self.build_ids
    }

    /// Writes what perf needs to know for a sample of `wait`, and returns the sample's time.
    pub fn prepare(&mut self, out: &mut Vec<u8>, wait: &Wait, time: Timestamp) -> Timestamp {
        if self.threads.len() + self.cgroups.len() > MEMORY_LIMIT {
            self.threads.clear();
            self.processes.clear();
            self.cgroups.clear();
        }
        let Thread { pid, tid, comm, process } = &*wait.thread;
        let leader = Tid(pid.0);
        if *tid != leader && !matches!(self.threads.get(&leader), Some((p, Some(_))) if p == pid) {
            self.name_thread(out, *pid, leader, process, time);
        }
        self.name_thread(out, *pid, *tid, comm, time);
        if self.cgroups.insert(wait.cgroup.id) {
            let Cgroup { id, path } = &*wait.cgroup;
            out.record(record::CGROUP, 0, |out| {
                out.u64(id.0).text(path.as_bytes());
                out.sample_id(*pid, *tid, self.clock.for_record(time));
            });
        }
        self.map_stack(out, wait, time);
        self.clock.for_sample(time)
    }

    pub fn put_life(&mut self, out: &mut Vec<u8>, life: &Life) {
        let Life { time, pid, tid, event } = *life;
        if let LifeEvent::Born { parent_pid, parent_tid } = event {
            return self.put_fork(out, (pid, tid), (parent_pid, parent_tid), time);
        }
        let leader = Tid(pid.0);
        let process = self.processes.entry(pid).or_default();
        process.threads.remove(&tid);
        process.leader_exited |= tid == leader;
        let ended = process.leader_exited && process.threads.is_empty();
        if ended || process.threads.is_empty() && !self.threads.contains_key(&leader) {
            self.processes.remove(&pid);
        }
        for tid in (tid != leader).then_some(tid).into_iter().chain(ended.then_some(leader)) {
            self.threads.remove(&tid);
            put_task(out, record::EXIT, (pid, tid), (pid, tid), self.clock.for_record(time));
        }
    }

    fn put_fork(&mut self, out: &mut Vec<u8>, ids: (Pid, Tid), by: (Pid, Tid), time: Timestamp) {
        let (pid, tid) = ids;
        if tid.0 == pid.0 {
            // Threads of the pid's last owner would share the old mappings, so they start anew.
            for old in self.processes.remove(&pid).into_iter().flat_map(|old| old.threads) {
                self.threads.entry(old).and_modify(|known| *known = (Pid(u32::MAX), None));
            }
        }
        self.threads.insert(tid, (pid, None));
        self.processes.entry(pid).or_default().threads.insert(tid);
        put_task(out, record::FORK, ids, by, self.clock.for_record(time));
    }

    fn name_thread(&mut self, out: &mut Vec<u8>, pid: Pid, tid: Tid, comm: &Name, time: Timestamp) {
        match self.threads.get(&tid) {
            Some((known, Some(name))) if *known == pid && name == comm => return,
            // Only a FORK moves a tid to another process.
            Some((known, _)) if *known != pid => {
                let parent = if tid.0 == pid.0 { Pid(0) } else { pid };
                self.put_fork(out, (pid, tid), (parent, Tid(parent.0)), time);
            }
            _ => {}
        }
        self.threads.insert(tid, (pid, Some(comm.clone())));
        self.processes.entry(pid).or_default().threads.insert(tid);
        out.record(record::COMM, 0, |out| {
            out.u32(pid.0).u32(tid.0).text(comm.as_bytes());
            out.sample_id(pid, tid, self.clock.for_record(time));
        });
    }

    fn map_stack(&mut self, out: &mut Vec<u8>, wait: &Wait, time: Timestamp) {
        let process = self.processes.entry(wait.thread.pid).or_default();
        let mut put = |process: &mut Process, region: &Region| {
            process.mappings.retain(|known| !region.overlaps(known));
            region.put(out, &wait.thread, self.clock.for_record(time));
        };
        // A file's other segments are a guess, which can cover a mapping that this stack needs.
        for with_segments in [true, false] {
            let mut changed = false;
            let mut previous = std::ptr::null();
            for mapping in wait.stack.user.iter().filter_map(|frame| frame.mapping.as_ref()) {
                let repeated = std::mem::replace(&mut previous, &**mapping) == Arc::as_ptr(mapping);
                if repeated || process.mappings.contains(mapping) {
                    continue;
                }
                for region in regions(mapping, with_segments) {
                    put(process, &region);
                }
                process.mappings.push(mapping.clone());
                if let Some(id) = &mapping.module.build_id {
                    self.build_ids.insert(mapping.module.path.clone(), id.clone());
                }
                changed = true;
            }
            if !changed {
                break;
            }
        }
        let ending = wait.stack.ending;
        if let (Some(start), Some(name)) = (marker_address(ending), ending.marker())
            && !process.markers.contains(&ending)
        {
            process.markers.push(ending);
            let module = &Module { path: name.into(), build_id: None, segments: Vec::new() };
            put(process, &Region { start, end: start + PAGE, offset: 0, flags: CODE, module });
        }
    }
}

fn put_task(out: &mut Vec<u8>, kind: u32, ids: (Pid, Tid), parent: (Pid, Tid), time: Timestamp) {
    let misc = if kind == record::FORK { misc::FORK_EXEC } else { 0 };
    out.record(kind, misc, |out| {
        out.u32(ids.0.0).u32(parent.0.0).u32(ids.1.0).u32(parent.1.0).u64(time.0);
        out.sample_id(ids.0, ids.1, time);
    });
}

const CODE: u32 = PF_R | PF_X;

/// What one MMAP2 record says.
struct Region<'a> {
    start: u64,
    end: u64,
    offset: u64,
    /// As in a program header.
    flags: u32,
    module: &'a Module,
}

impl Region<'_> {
    fn overlaps(&self, mapping: &Mapping) -> bool {
        self.start < mapping.end && mapping.start < self.end
    }

    fn put(&self, out: &mut Vec<u8>, thread: &Thread, time: Timestamp) {
        let id = self.module.build_id.as_ref().filter(|id| id.0.len() <= abi::BUILD_ID_SIZE);
        let misc = misc::USER
            | if id.is_some() { misc::MMAP_BUILD_ID } else { 0 }
            | if self.flags & PF_X == 0 { misc::MMAP_DATA } else { 0 };
        let protection =
            [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)]
                .iter()
                .filter(|(flag, _)| self.flags & flag != 0)
                .fold(0, |all, (_, bit)| all | *bit as u32);
        let id = id.map_or(&[][..], |id| &id.0);
        out.record(record::MMAP2, misc, |out| {
            out.u32(thread.pid.0).u32(thread.tid.0);
            out.u64(self.start).u64(self.end.saturating_sub(self.start)).u64(self.offset);
            out.u32(id.len() as u32).padded(id, abi::BUILD_ID_SIZE);
            out.u32(protection).u32(libc::MAP_PRIVATE as u32);
            out.text(self.module.path.as_os_str().as_encoded_bytes());
            out.sample_id(thread.pid, thread.tid, time);
        });
    }
}

/// A mapping, and where the loader put its file's other segments, by address. Without those,
/// hotspot 1.3 misplaces binaries linked by lld and mold.
fn regions(mapping: &Mapping, with_segments: bool) -> Vec<Region<'_>> {
    let Mapping { start, end, file_offset: offset, ref module } = *mapping;
    let page_start = |address: u64| address & !(PAGE - 1);
    let mut regions = vec![Region { start, end, offset, flags: CODE, module }];
    let own = module.segments.iter().find(|segment| {
        let end = segment.file_offset.saturating_add(segment.file_size);
        segment.flags & PF_X != 0 && (page_start(segment.file_offset)..end).contains(&offset)
    });
    if let Some(own) = own.filter(|_| with_segments) {
        let bias =
            start.wrapping_sub(offset).wrapping_sub(own.address).wrapping_add(own.file_offset);
        let others = module.segments.iter().filter(|segment| segment.flags & PF_X == 0);
        let others = others.map(|segment| {
            let address = bias.wrapping_add(segment.address);
            let end = page_start(address.wrapping_add(segment.file_size).wrapping_add(PAGE - 1));
            let offset = page_start(segment.file_offset);
            Region { start: page_start(address), end, offset, flags: segment.flags, module }
        });
        regions.extend(others.filter(|other| other.start < other.end && !other.overlaps(mapping)));
        regions.sort_by_key(|region| region.start);
    }
    regions
}
