//! Turns the ids in raw events into the model's values.

use super::aging::Aging;
use super::cgroups::Cgroups;
use super::stacks::Stacks;
use crate::capture::{Hierarchy, ObjectId, ObjectRef, RawWait, RawWaker, Who};
use crate::model::{
    Delivery, Ending, Interrupt, Meanwhile, Name, Object, Pid, Thread, ThreadWaker, Tid, Wait,
    WaitKind, Waker, WakerTime,
};
use crate::symbols::Namer;
use smallvec::SmallVec;
use std::sync::Arc;

/// How many distinct objects may be in use at once. Further ones are [`Object::Many`].
const MAX_OBJECTS: usize = 16384;
/// How many of its latest names a thread is known by.
const NAMES_OF_A_THREAD: usize = 8;

pub struct Catalog {
    pub stacks: Stacks,
    pub cgroups: Cgroups,
    pub process_names: Aging<Pid, Name>,
    pub defined_objects: Aging<ObjectId, Object>,
    objects: Aging<Object, Arc<Object>>,
    threads: Aging<Tid, SmallVec<[Arc<Thread>; 1]>>,
}

impl Catalog {
    pub fn new(namer: Namer, hierarchy: Hierarchy) -> Self {
        Self {
            stacks: Stacks::new(namer),
            cgroups: Cgroups::new(hierarchy),
            process_names: Aging::default(),
            defined_objects: Aging::default(),
            objects: Aging::default(),
            threads: Aging::default(),
        }
    }

    pub fn thread(&mut self, who: &Who) -> Arc<Thread> {
        let leader = self.process_names.get(&who.pid).filter(|_| who.pid.0 != who.tid.0);
        let process = leader.map_or(&who.comm, |name| name);
        // Records of a thread that was renamed can come with either name.
        let names = self.threads.get_or(who.tid, SmallVec::new);
        let is_it =
            |it: &&Arc<Thread>| (it.pid, &it.comm, &it.process) == (who.pid, &who.comm, process);
        if let Some(known) = names.iter().find(is_it) {
            return known.clone();
        }
        let (Who { pid, tid, comm }, process) = (who.clone(), process.clone());
        names.truncate(NAMES_OF_A_THREAD - 1);
        names.insert(0, Arc::new(Thread { pid, tid, comm, process }));
        names[0].clone()
    }

    pub fn object(&mut self, object: Option<&ObjectRef>) -> Option<Arc<Object>> {
        let mut object = match object? {
            ObjectRef::Known(object) => object.clone(),
            ObjectRef::Defined(id) => self.defined_objects.get(id)?.clone(),
        };
        if self.objects.len() >= MAX_OBJECTS && self.objects.get(&object).is_none() {
            object = Object::Many;
        }
        Some(self.objects.get_or(object.clone(), || Arc::new(object)).clone())
    }

    /// A raw wait as it stands, before any scaling.
    pub fn wait(&mut self, raw: &RawWait) -> Wait {
        let woken = !raw.cut || !raw.sum.runqueue.is_zero();
        Wait {
            kind: WaitKind::Sum,
            thread: self.thread(&raw.who),
            cgroup: self.cgroups.get(raw.cgroup),
            stack: self.stacks.join(raw.stacks, raw.who.pid, raw.sum.last_end),
            state: raw.state,
            delivery: Delivery::Dumped,
            time: raw.sum.longest_end,
            cpu: raw.sum.cpu,
            duration: raw.sum.time,
            runqueue: raw.sum.runqueue,
            count: raw.sum.count,
            longest: raw.sum.longest,
            open: raw.cut,
            sampled: raw.sampled,
            iowait: raw.iowait,
            throttled: raw.throttled,
            primitive: self.stacks.kernel(raw.stacks).and_then(|stack| stack.primitive.clone()),
            object: self.object(raw.object.as_ref()),
            waker: raw.waker.as_ref().filter(|_| woken).and_then(|waker| self.waker(waker, raw)),
            rivals: raw.rivals.iter().map(|who| self.thread(who)).collect(),
        }
    }

    fn waker(&mut self, waker: &RawWaker, wait: &RawWait) -> Option<Waker> {
        let kernel = self.stacks.kernel(waker.stacks);
        let source = kernel.as_ref().and_then(|kernel| kernel.source);
        let interrupt = Waker::Interrupt(source.unwrap_or(Interrupt::Other));
        let Some(who) = &waker.who else { return Some(interrupt) };
        // Without its kernel stack, the thread could be a softirq's bystander.
        if kernel?.bystander {
            return Some(interrupt);
        }
        let time = wait.sum.last_end;
        let meanwhile = waker.meanwhile.as_ref().map(|edge| Meanwhile {
            stack: self.stacks.join(edge.stacks, who.pid, time),
            state: edge.state,
            object: self.object(edge.object.as_ref()),
        });
        let meanwhile = meanwhile.filter(|edge| edge.stack.ending != Ending::Lost);
        let overlap = meanwhile.as_ref().map(|_| wait.sum.waker.overlap).unwrap_or_default();
        Some(Waker::Thread(ThreadWaker {
            thread: self.thread(who),
            stack: self.stacks.join(waker.stacks, who.pid, time),
            meanwhile,
            time: WakerTime { overlap, ..wait.sum.waker },
        }))
    }

    /// Marks a drain.
    pub fn sweep(&mut self) {
        self.stacks.sweep();
        self.cgroups.sweep();
        self.process_names.sweep();
        self.defined_objects.sweep();
        self.objects.sweep();
        self.threads.sweep();
    }
}
