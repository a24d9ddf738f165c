//! Makes a table smaller by giving up detail, first where it matters least.
//!
//! No step changes a total, or what the rules make of a wait.

use super::table::{Row, Table, Time};
use super::values::Values;
use crate::analysis::{Verdict, pool_name};
use crate::model::{
    Cgroup, CgroupId, Name, OTHERS, Object, Peer, Pid, Thread, Tid, Wait, WaitKind, Waker,
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

/// How many threads that are gone keep their ids. One of them may have been the culprit.
const GONE_KEPT: usize = 128;
/// Each step costs a process so many times as much as its last.
const DEARER: f64 = 4.0;
/// Bounds the way from a process to its last stand-in, should two ids clash.
const MOST_MOVES: usize = 64;

/// The steps, each of which includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grain {
    /// One thread stands for all of a pool.
    Pool,
    /// Outer frames, waking threads, rivals and the objects without a name go.
    Site,
    /// One process stands for all of a name in a cgroup.
    Program,
    /// And in the cgroups beside it.
    Parent,
    /// One process stands for all, with no more of a stack than the rules need.
    Machine,
}

impl Grain {
    /// The step after this one that makes a difference to a process.
    fn after(last: Option<Self>, pid: Pid) -> Option<Self> {
        match last {
            None if pid.is_stand_in() => Some(Self::Site),
            None => Some(Self::Pool),
            Some(Self::Pool) => Some(Self::Site),
            Some(Self::Site) if !pid.is_stand_in() => Some(Self::Program),
            Some(Self::Site | Self::Program) => Some(Self::Parent),
            Some(Self::Parent) => Some(Self::Machine),
            Some(Self::Machine) => None,
        }
    }
}

/// One round of folding, and what has become of threads and processes in it.
pub struct Folding<'a> {
    table: &'a mut Table,
    values: &'a mut Values,
    fates: Fates,
}

#[derive(Default)]
pub struct Fates {
    threads: FxHashSet<Tid>,
    /// Those all of whose threads are folded.
    pooled: FxHashSet<Pid>,
    moved: FxHashMap<Pid, Pid>,
}

impl Fates {
    /// The process that has the time of this one now.
    pub fn process(&self, pid: Pid) -> Pid {
        let moves = std::iter::successors(Some(pid), |pid| self.moved.get(pid).copied());
        moves.take(MOST_MOVES).last().unwrap_or(pid)
    }

    pub fn is_folded(&self, tid: Tid) -> bool {
        self.threads.contains(&tid)
    }

    fn touches(&self, thread: &Thread) -> bool {
        self.is_folded(thread.tid) || self.pooled.contains(&thread.pid)
    }

    /// The thread that has the time of this one now.
    fn thread(&self, thread: &Thread) -> Thread {
        let pid = self.process(thread.pid);
        let (process, comm): (Name, Name) = match pid == everyone() {
            true => (OTHERS.into(), OTHERS.into()),
            false if thread.is_tasks() => (thread.process.clone(), thread.comm.clone()),
            false => (thread.process.clone(), pool_name(&thread.comm).as_str().into()),
        };
        match thread.is_tasks() {
            true => Thread::of_tasks(pid, process, comm),
            false => Thread::stand_in(pid, process, comm),
        }
    }
}

fn everyone() -> Pid {
    Pid::stand_in(OTHERS, "/")
}

impl<'a> Folding<'a> {
    pub fn new(table: &'a mut Table, values: &'a mut Values) -> Self {
        Self { table, values, fates: Fates::default() }
    }

    /// Folds threads that are gone into their pools, and such processes into their programs.
    pub fn fold_gone(&mut self, is_gone: impl Fn(Tid) -> bool) {
        let mut gone = FxHashMap::<(Tid, Pid), f64>::default();
        for Row { wait, weight, .. } in self.table.rows().filter(|row| is_gone(row.wait.thread.tid))
        {
            *gone.entry((wait.thread.tid, wait.thread.pid)).or_default() += weight;
        }
        let mut gone = Vec::from_iter(gone);
        gone.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let (kept, folded) = gone.split_at(GONE_KEPT.min(gone.len()));
        let kept: FxHashSet<_> = kept.iter().map(|&((_, pid), _)| pid).collect();
        for &((tid, pid), _) in folded {
            self.fates.threads.insert(tid);
            if tid.0 == pid.0 && !kept.contains(&pid) {
                self.move_process(pid, Grain::Program);
            }
        }
        for row in self.table.take_if(|wait| self.fates.touches(&wait.thread)) {
            self.put_back(row, Grain::Pool);
        }
    }

    /// Folds processes a step at a time, until at most about `limit` rows are left. `extra` is the
    /// weight that each has beside that of its rows.
    pub fn fold_to(&mut self, limit: usize, extra: &FxHashMap<Pid, f64>) {
        // What cannot be folded further must not push all else out.
        let fits = |table: &Table| {
            let last = table.processes.get(&everyone()).map_or(0, |it| it.rows().len());
            table.size() - last.saturating_sub(limit / 2) <= limit
        };
        if fits(self.table) {
            return;
        }
        // The bits of a positive number are in its order.
        let price = |table: &Table, pid: Pid, steps: i32| {
            let process = table.processes.get(&pid)?;
            let weight = process.weight.max(0.0) + extra.get(&pid).unwrap_or(&0.0);
            Some((weight / process.rows().len() as f64 * DEARER.powi(steps)).to_bits())
        };
        let offer = |table: &Table, pid, last, steps| {
            Some(Reverse((price(table, pid, steps)?, pid, Grain::after(last, pid)?, steps)))
        };
        let pids = self.table.processes.keys();
        let mut offers: BinaryHeap<_> =
            pids.filter_map(|&pid| offer(self.table, pid, None, 0)).collect();
        while !fits(self.table)
            && let Some(Reverse((asked, pid, grain, steps))) = offers.pop()
        {
            // Others may have joined it since.
            let Some(now) = price(self.table, pid, steps) else { continue };
            if now > asked {
                offers.push(Reverse((now, pid, grain, steps)));
                continue;
            }
            let target = self.move_process(pid, grain);
            let is_offered = target != pid && self.table.processes.contains_key(&target);
            self.table.take(pid).for_each(|row| self.put_back(row, grain));
            if !is_offered {
                offers.extend(offer(self.table, target, Some(grain), steps + 1));
            }
        }
    }

    /// Adds a row that is too slight to keep its process, to where folding would take it.
    pub fn add_slight(&mut self, row: Box<Row>) {
        let Wait { thread, cgroup, .. } = &row.wait;
        let target = Pid::stand_in(&thread.process, path_at(Grain::Parent, &cgroup.path));
        if target != thread.pid {
            self.fates.moved.insert(thread.pid, target);
        }
        self.put_back(row, Grain::Parent);
    }

    /// Has the waits that folded threads ended or held up name their stand-ins.
    pub fn finish(self) -> Fates {
        let Self { table, values, fates } = self;
        let names_one = |wait: &Wait| {
            wait.rivals.iter().any(|rival| fates.touches(rival))
                || matches!(&wait.waker, Some(Waker::Thread(waker)) if fates.touches(&waker.thread))
        };
        for mut row in table.take_if(names_one) {
            let mut waking_thread = None;
            if let Some(Waker::Thread(waker)) = &mut row.wait.waker
                && fates.touches(&waker.thread)
            {
                waker.meanwhile.iter_mut().for_each(|own| own.object = None);
                waking_thread = Some(&mut waker.thread);
            }
            let threads = row.wait.rivals.iter_mut().chain(waking_thread);
            for thread in threads.filter(|thread| fates.touches(thread)) {
                *thread = values.threads.of(&fates.thread(thread));
            }
            table.add(row);
        }
        fates
    }

    /// Decides which process is to have the rows of this one.
    fn move_process(&mut self, pid: Pid, grain: Grain) -> Pid {
        let rows = self.table.processes.get(&pid).into_iter().flat_map(|it| it.rows());
        let last = rows.map(|row| &row.wait).max_by_key(|wait| (wait.time, wait.duration));
        let target = match (grain, last) {
            (Grain::Program | Grain::Parent, Some(Wait { thread, cgroup, .. })) => {
                Pid::stand_in(&thread.process, path_at(grain, &cgroup.path))
            }
            (Grain::Machine, _) => everyone(),
            _ => pid,
        };
        self.fates.pooled.insert(pid);
        if target != pid {
            // Lesser processes may have gone on from there, which is no reason for this one to.
            self.fates.moved.remove(&target);
            self.fates.moved.insert(pid, target);
        }
        target
    }

    fn put_back(&mut self, mut row: Box<Row>, grain: Grain) {
        let (wait, values) = (&mut row.wait, &mut *self.values);
        wait.thread = values.threads.of(&self.fates.thread(&wait.thread));
        let grain = if wait.thread.pid == everyone() { Grain::Machine } else { grain };
        // Its next piece will be under another thread.
        wait.open = false;
        if let WaitKind::Piece(_) = wait.kind {
            wait.kind = WaitKind::Sum;
        }
        if let Some(object) = coarser_object(wait, grain, values) {
            wait.object = Some(values.objects.of(&object));
        }
        if grain >= Grain::Site {
            wait.stack = match (grain, row.time) {
                (Grain::Machine, Time::Running) => values.no_stack(),
                _ => values.cut(wait, grain < Grain::Machine),
            };
            wait.waker.take_if(|waker| matches!(waker, Waker::Thread(_)));
            wait.rivals = Vec::new();
        }
        if grain >= Grain::Parent {
            let path = path_at(grain, &wait.cgroup.path).into();
            wait.cgroup = values.cgroups.of(&Cgroup { id: CgroupId(0), path });
        }
        self.table.add(row);
    }
}

fn path_at(grain: Grain, cgroup: &str) -> &str {
    match (grain, cgroup.rfind('/')) {
        (Grain::Parent, Some(slash @ 1..)) => &cgroup[..slash],
        (Grain::Parent | Grain::Machine, _) => "/",
        _ => cgroup,
    }
}

/// What takes the place of a wait's object, if anything does.
fn coarser_object(wait: &Wait, grain: Grain, values: &mut Values) -> Option<Object> {
    let object: &Arc<Object> = wait.object.as_ref()?;
    match **object {
        Object::Futex { .. } | Object::Primitive { .. } | Object::Pipe { .. } => {
            let is_one_lock = grain == Grain::Pool
                && !wait.thread.pid.is_stand_in()
                && values.classifier.classify(wait).verdict == Verdict::Stall;
            (!is_one_lock).then_some(Object::Many)
        }
        Object::File { .. } if grain == Grain::Machine => Some(Object::Many),
        Object::Socket(Peer::Inet { local, .. }, turn) if grain == Grain::Machine => Some(
            Object::Socket(Peer::Inet { local: ([0; 4], local.port()).into(), remote: None }, turn),
        ),
        _ => None,
    }
}
