//! The second stage: names what the first has located, and yields each thread's time as waits.

use super::accounts::{Accounts, Holder};
use super::catalog::Catalog;
use super::locate::Located;
use crate::capture::{Event, Hierarchy, Ledger, RawWait, Serial, TaskEvent};
use crate::model::{Drain, Frame, Life, LifeEvent, Update};
use crate::symbols::Namer;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

struct Tracked {
    accounts: Accounts,
    /// Drains since it was last heard of.
    silent_for: u8,
}

pub struct Assembler<F> {
    catalog: Catalog,
    threads: FxHashMap<Serial, Box<Tracked>>,
    threshold: Duration,
    emit: F,
}

fn accounts_of(
    threads: &mut FxHashMap<Serial, Box<Tracked>>,
    serial: Serial,
    threshold: Duration,
) -> &mut Accounts {
    let new = || Box::new(Tracked { accounts: Accounts::new(threshold), silent_for: 0 });
    let tracked = threads.entry(serial).or_insert_with(new);
    tracked.silent_for = 0;
    &mut tracked.accounts
}

impl<F: FnMut(Update)> Assembler<F> {
    pub fn new(namer: Namer, hierarchy: Hierarchy, threshold: Duration, emit: F) -> Self {
        let catalog = Catalog::new(namer, hierarchy);
        Self { catalog, threads: FxHashMap::default(), threshold, emit }
    }

    /// Ends the recording, and gives the frames whose names came after their waits.
    pub fn into_late_frames(self) -> Vec<Arc<Frame>> {
        self.catalog.stacks.into_late_frames()
    }

    pub fn take(&mut self, located: Located) {
        let catalog = &mut self.catalog;
        match located {
            Located::UserStack(stack) => catalog.stacks.define_user(*stack),
            Located::Remap(remap) => catalog.stacks.remap(remap),
            Located::Event(event) => match event {
                Event::KernelStack { id, frames } => catalog.stacks.define_kernel(id, &frames),
                Event::Code { id, code } => catalog.stacks.scripts.define(id, code),
                Event::Object { id, object } => catalog.defined_objects.insert(id, object),
                Event::Cgroup { id, parent, name } => catalog.cgroups.made(id, parent, &name),
                Event::Named { pid, name, .. } => catalog.process_names.insert(pid, name),
                Event::Task {
                    time,
                    pid,
                    tid,
                    event: TaskEvent::Born { parent_pid, parent_tid },
                    ..
                } => {
                    if let Some(name) = catalog.process_names.get(&parent_pid).cloned() {
                        catalog.process_names.insert(pid, name);
                    }
                    let event = LifeEvent::Born { parent_pid, parent_tid };
                    (self.emit)(Update::Life(Life { time, pid, tid, event }));
                }
                Event::Wait(raw) => self.wait(&raw),
                Event::Ledger(ledger) => self.ledger(&ledger),
                Event::Drain(drain) => self.drain(*drain),
                _ => {}
            },
        }
    }

    fn wait(&mut self, raw: &RawWait) {
        let wait = self.catalog.wait(raw);
        let accounts = accounts_of(&mut self.threads, raw.serial, self.threshold);
        match raw.since {
            None => accounts.add(wait, raw.bucket, raw.sum),
            Some(since) => {
                accounts.close(since, wait).map(Update::Wait).into_iter().for_each(&mut self.emit);
            }
        }
    }

    fn ledger(&mut self, ledger: &Ledger) {
        let Ledger { ref who, time, .. } = *ledger;
        let catalog = &mut self.catalog;
        if who.pid.0 == who.tid.0 {
            catalog.process_names.insert(who.pid, who.comm.clone());
        }
        let holder =
            Holder { thread: catalog.thread(who), cgroup: catalog.cgroups.get(ledger.cgroup) };
        let description = ledger.open.as_ref().and_then(|open| open.description.as_ref());
        let place = description.map(|found| {
            (
                catalog.stacks.join(found.stacks, who.pid, time),
                catalog.object(found.object.as_ref()),
            )
        });
        let accounts = accounts_of(&mut self.threads, ledger.serial, self.threshold);
        accounts.enter(ledger, holder, place, &mut |wait| (self.emit)(Update::Wait(wait)));
        if ledger.exited {
            let life = Life { time, pid: who.pid, tid: who.tid, event: LifeEvent::Exited };
            (self.emit)(Update::Life(life));
        }
    }

    fn drain(&mut self, mut drain: Drain) {
        // A thread that has exited is kept for one more period, which its last waits can fall in.
        self.threads.retain(|_, tracked| {
            tracked.accounts.settle(&mut |wait| (self.emit)(Update::Wait(wait)));
            drain.health.anomalies += tracked.accounts.take_anomalies();
            tracked.silent_for += 1;
            tracked.silent_for < 2
        });
        (self.emit)(Update::Drain(drain));
        self.catalog.sweep();
    }
}
