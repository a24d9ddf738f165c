//! Follows the threads and mappings of one of perf's files, and makes waits of its samples.

use super::DUMPED_FROM;
use super::event::{Event, Map, Sample};
use super::names::Names;
use crate::model::{
    Cgroup, CgroupId, Delivery, Ending, Frame, Life, LifeEvent, Mapping, Module, Name, Pid, Stack,
    Thread, Tid, Timestamp, Update, Wait,
};
use crate::perfdata::abi;
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

/// perf keeps this many frames of an off-CPU stack.
const PERF_DEPTH: usize = 32;

/// An address, its mapping, and whether it is a return address.
type FrameKey = (u64, Option<Arc<Mapping>>, bool);

/// Exits remove nothing, because dumped samples come after them.
#[derive(Default)]
pub struct Tasks {
    end: Timestamp,
    names: FxHashMap<Tid, (Pid, Name)>,
    /// Each with the index of its process's previous one, which it covers. A child shares its
    /// parent's chain, so that a fork costs no copy.
    mappings: Vec<(Arc<Mapping>, Option<usize>)>,
    last_mappings: FxHashMap<Pid, Option<usize>>,
    cgroups: FxHashMap<CgroupId, Arc<Cgroup>>,
    threads: FxHashSet<Arc<Thread>>,
    frames: FxHashMap<FrameKey, Arc<Frame>>,
    symbols: Names,
    stacks: FxHashSet<Arc<Stack>>,
}

impl Tasks {
    pub fn new(end: Timestamp) -> Self {
        Self { end, ..Self::default() }
    }

    pub fn apply(&mut self, time: u64, event: Event) -> Option<Update> {
        let life = |pid, tid, event| {
            (time > 0).then_some(Update::Life(Life { time: Timestamp(time), pid, tid, event }))
        };
        match event {
            Event::Sample(sample) => return Some(Update::Wait(self.wait(time, &sample))),
            Event::Fork { pid, tid, parent_pid, parent_tid } => {
                self.names.insert(tid, (pid, self.name(parent_tid)));
                // A fork without a time describes a process whose own mappings follow.
                if pid != parent_pid && tid.0 == pid.0 {
                    let inherited = self.last_mapping(parent_pid).filter(|_| time > 0);
                    self.last_mappings.insert(pid, inherited);
                }
                return life(pid, tid, LifeEvent::Born { parent_pid, parent_tid });
            }
            Event::Exit { pid, tid } => return life(pid, tid, LifeEvent::Exited),
            Event::Comm { pid, tid, name, exec } => {
                self.names.insert(tid, (pid, name));
                if exec {
                    self.last_mappings.remove(&pid);
                }
            }
            Event::Map(Map { pid, range, file_offset, path, build_id }) => {
                let module = Arc::new(Module { path, build_id, segments: Vec::new() });
                let mapping = Mapping { start: range.start, end: range.end, file_offset, module };
                let previous = self.last_mappings.insert(pid, Some(self.mappings.len())).flatten();
                self.mappings.push((Arc::new(mapping), previous));
            }
            Event::Cgroup(cgroup) => drop(self.cgroups.insert(cgroup.id, Arc::new(cgroup))),
            Event::Tick | Event::Lost(_) | Event::RoundEnd => {}
        }
        None
    }

    fn name(&self, tid: Tid) -> Name {
        self.names.get(&tid).map_or_else(|| format!(":{tid}").as_str().into(), |(_, n)| n.clone())
    }

    fn last_mapping(&self, pid: Pid) -> Option<usize> {
        *self.last_mappings.get(&pid)?
    }

    fn mapping_at(&self, pid: Pid, address: u64) -> Option<&Arc<Mapping>> {
        let chain = std::iter::successors(self.last_mapping(pid), |&at| self.mappings[at].1);
        chain.map(|at| &self.mappings[at].0).find(|m| (m.start..m.end).contains(&address))
    }

    fn wait(&mut self, time: u64, sample: &Sample) -> Wait {
        let dumped = time >= DUMPED_FROM;
        let (pid, tid) = self.ids(sample);
        let thread = Thread { pid, tid, comm: self.name(tid), process: self.name(Tid(pid.0)) };
        let id = CgroupId(sample.cgroup);
        let unknown = || Arc::new(Cgroup { id, path: "[unknown]".into() });
        let duration = Duration::from_nanos(sample.period);
        let thread = shared(&mut self.threads, thread);
        let cgroup = self.cgroups.entry(id).or_insert_with(unknown).clone();
        let stack = self.stack(pid, &sample.chain);
        let wait = Wait::plain(thread, cgroup, stack, Timestamp(time), duration);
        match dumped {
            true => Wait {
                kind: crate::model::WaitKind::Sum,
                cpu: sample.cpu,
                time: self.end,
                longest: Duration::ZERO,
                ..wait
            },
            false => Wait { cpu: sample.cpu, delivery: Delivery::Direct, ..wait },
        }
    }

    /// perf 6.16 to 7.2 swap the two ids in direct samples.
    fn ids(&self, &Sample { pid, tid, .. }: &Sample) -> (Pid, Tid) {
        let is_thread = |pid, tid| self.names.get(&Tid(tid)).is_some_and(|(of, _)| of.0 == pid);
        if is_thread(tid, pid) && !is_thread(pid, tid) {
            (Pid(tid), Tid(pid))
        } else {
            (Pid(pid), Tid(tid))
        }
    }

    fn stack(&mut self, pid: Pid, chain: &[u64]) -> Arc<Stack> {
        let mut stack = Stack::default();
        let mut in_kernel = false;
        for &address in chain.iter().filter(|&&address| address != 0) {
            if address >= abi::CONTEXT_MAX {
                in_kernel = address == abi::CONTEXT_KERNEL;
                continue;
            }
            let key = (address, self.mapping_at(pid, address).cloned(), !stack.user.is_empty());
            let frame = self.frames.entry(key).or_insert_with_key(|(_, mapping, returns)| {
                let frame = Frame::native(address, mapping.clone(), Arc::default());
                Arc::new(Frame { symbols: self.symbols.of(&frame, *returns), ..frame })
            });
            if in_kernel { &mut stack.kernel } else { &mut stack.user }.push(frame.clone());
        }
        if stack.user.is_empty() || stack.user.len() == PERF_DEPTH {
            stack.ending = Ending::Truncated;
        }
        shared(&mut self.stacks, stack)
    }
}

fn shared<T: Eq + Hash>(known: &mut FxHashSet<Arc<T>>, value: T) -> Arc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let value = Arc::new(value);
        known.insert(value.clone());
        value
    })
}
