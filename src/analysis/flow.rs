//! The graph's edges: each second of a wait is passed on to what its waker did in that second.
//!
//! The kernel has measured how a waker's time divided into running, queueing and waiting, and knows
//! its longest wait meanwhile. The rest of its waiting is spread over its other waits. In a queue the
//! waker mostly waited in the same queue, which explains nothing and is left out. No other place
//! gets more than the wakers really spent there.

use super::budgets::Budget;
use super::{Entry, Graph, Reason, Share, Verdict, ratio, tally, total};
use crate::model::{Interrupt, Thread, ThreadWaker, Tid, Waker};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// "While these threads waited, those that they waited for were there."
#[derive(Clone, Debug)]
pub struct Edge<'a> {
    /// An index into [`Graph::nodes`], never that of the edge's own node.
    pub to: usize,
    /// How much of the waiting goes there. The shares of a node add up to at most 1.
    pub share: f64,
    pub threads: Vec<Share<&'a Thread>>,
    pub basis: Basis,
}

/// How it is known whom a wait was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// They ended the waits.
    Waker,
    /// They had the CPU.
    Rival,
    /// The lock names its owner.
    Owner,
    /// The kernel lists them as the holders of a lock on a file that the waiters have open, or as
    /// the readers of their pipe.
    FileLock,
    /// The waiters have started them.
    Child,
    /// They work on the connections of the address that the reply is to come from.
    Server,
    /// A guess: replies are owed to their event loop, though far fewer than it has clients waiting.
    Calls,
    /// A guess: of their pool, they alone are neither at home nor in the queue.
    Busy,
    /// A guess: of their pool, they have waited for their clients for as long as the queue stood.
    Silent,
    /// These threads run the goroutines, or make their calls.
    Carrier,
    /// These goroutines were seen to receive from the channel.
    Receiver,
    /// A guess: these goroutines stand further on in the code that takes the mutex.
    Inside,
    /// A guess: of the process's other goroutines, they alone are at work.
    AtWork,
}

impl Basis {
    /// Whether no wait's own record shows it.
    pub fn is_inferred(self) -> bool {
        matches!(self, Self::FileLock | Self::Child) || self.is_guess()
    }

    pub fn is_guess(self) -> bool {
        matches!(self, Self::Calls | Self::Busy | Self::Silent | Self::Inside | Self::AtWork)
    }
}

/// Time on its way to other nodes.
#[derive(Default)]
pub(super) struct Flows<'a>(BTreeMap<(usize, Basis), Seconds<'a>>);

/// Seconds by thread.
type Seconds<'a> = FxHashMap<Tid, (&'a Thread, f64)>;

impl<'a> Flows<'a> {
    pub fn add(&mut self, to: usize, basis: Basis, thread: &'a Thread, seconds: f64) {
        if seconds > 0.0 {
            self.0.entry((to, basis)).or_default().entry(thread.tid).or_insert((thread, 0.0)).1 +=
                seconds;
        }
    }

    /// Divides seconds among the nodes of some threads that pass a test, as their time divides.
    /// False if they have none.
    pub fn spread(
        &mut self,
        budgets: &[&Budget<'a>],
        basis: Basis,
        seconds: f64,
        test: impl Fn(usize) -> bool,
    ) -> bool {
        let whole = total(budgets.iter().map(|budget| budget.time_where(&test)));
        for budget in budgets {
            for share in budget.nodes.iter().filter(|it| test(it.of)) {
                self.add(share.of, basis, budget.thread, seconds * ratio(share.time, whole));
            }
        }
        !whole.is_zero()
    }

    /// The largest first, as shares of `whole` seconds.
    pub fn into_edges(self, whole: f64) -> Vec<Edge<'a>> {
        let edge = |((to, basis), threads): (_, FxHashMap<_, (&'a Thread, f64)>)| {
            let share = threads.values().map(|it| it.1).sum::<f64>() / whole.max(1e-9);
            let mut threads: Vec<_> = threads.into_values().collect();
            threads.sort_by_key(|(thread, _)| thread.tid);
            let time = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
            let threads =
                tally(threads.into_iter().map(|(of, seconds)| (of.tid, of, time(seconds))));
            Edge { to, share, threads, basis }
        };
        let mut edges: Vec<_> = self.0.into_iter().map(edge).collect();
        edges.sort_by(|a, b| b.share.total_cmp(&a.share));
        edges
    }
}

impl<'a> Graph<'a> {
    /// A node's edges, and the share of it that should go on but cannot be followed.
    pub(super) fn edges_of(&self, at: usize) -> (Vec<Edge<'a>>, f64) {
        let node = &self.nodes[at];
        let (class, whole) = (node.class(), node.stats.time.as_secs_f64());
        match class.reason {
            _ if node.is_goroutines() => return (self.edges_of_goroutines(at), 0.0),
            Reason::Runqueue | Reason::Preempted => return (self.lost_to_own_program(at), 0.0),
            Reason::Gil => return (self.lost_to_the_interpreter(at), 0.0),
            Reason::Running | Reason::Throttled => return (Vec::new(), 0.0),
            // Whoever sends a signal or debugs is the cause, whatever else it does.
            Reason::Stopped if class.what.is_none() => return (Vec::new(), 0.0),
            _ if class.verdict == Verdict::Idle => return (Vec::new(), 0.0),
            // Whoever brings it work next has not kept it from the work that others wait for.
            _ if node.entries[0].was_idle && !node.entries[0].turn().is_accepted() => {
                return (Vec::new(), 0.0);
            }
            _ => {}
        }
        let (mut woken, mut unwoken) = (Vec::new(), Vec::new());
        for &entry in &node.entries {
            match &entry.waker {
                Some(Waker::Thread(waker)) if self.leads_on(entry, waker) => {
                    woken.push((entry, waker))
                }
                // Any new client ends an event loop's wait, while the replies are still owed.
                Some(Waker::Thread(_))
                    if class.reason != Reason::Sleep && !entry.is_event_loop() => {}
                _ => unwoken.push(entry),
            }
        }
        let mut known = Flows::default();
        unwoken.retain(|entry| !self.follow_holder(at, entry, &mut known));
        // A wait that timed out or still goes on is taken to be like those that threads ended.
        unwoken.retain(|it| {
            matches!(it.waker, None | Some(Waker::Interrupt(Interrupt::Timer | Interrupt::Other)))
        });
        let ended = total(woken.iter().map(|(entry, _)| entry.stats.time)).as_secs_f64();
        let mut others = total(unwoken.iter().map(|entry| entry.stats.time)).as_secs_f64();
        let is_mostly_unwoken = others > 4.0 * ended;
        if is_mostly_unwoken
            && (self.guess_holder(at, others, &mut known) || !node.awaits_a_thread())
        {
            others = 0.0;
        }
        let (mut edges, mut unexplained) = self.follow_wakers(at, &woken);
        let passed = if ended > 0.0 { (ended + others) / whole.max(1e-9) } else { 0.0 };
        edges.iter_mut().for_each(|edge| edge.share *= passed);
        unexplained *= passed;
        edges.extend(known.into_edges(whole));
        edges.sort_by(|a, b| b.share.total_cmp(&a.share));
        (edges, unexplained)
    }

    /// A kernel worker that completes a read is no cause of it, but a FUSE server is. Nor is the one
    /// before in a queue that stood behind an outsider's file lock.
    fn leads_on(&self, entry: &Entry, waker: &ThreadWaker) -> bool {
        let is_followed = match entry.class.reason {
            Reason::Sleep => false,
            Reason::Lock => !self.is_locked_from_outside(entry),
            Reason::Disk | Reason::Pagefault => {
                waker.thread.process != entry.thread.process && !waker.stack.user.is_empty()
            }
            _ => true,
        };
        is_followed && self.budgets.of(waker.thread.tid).is_some()
    }

    /// Threads that crowd each other out are slow by what they run.
    fn lost_to_own_program(&self, at: usize) -> Vec<Edge<'a>> {
        let (node, mut flows) = (&self.nodes[at], Flows::default());
        let rivals = node.rivals();
        for rival in rivals.iter().filter(|it| it.of.process == node.entries[0].thread.process) {
            let budget = Vec::from_iter(self.budgets.of(rival.of.tid));
            flows.spread(&budget, Basis::Rival, rival.time.as_secs_f64(), |to| self.is_running(to));
        }
        flows.into_edges(total(rivals.iter().map(|it| it.time)).as_secs_f64())
    }

    /// A GIL is let go before any wait, so whoever takes part in it and runs holds it.
    fn lost_to_the_interpreter(&self, at: usize) -> Vec<Edge<'a>> {
        let (node, mut flows) = (&self.nodes[at], Flows::default());
        let threads =
            node.entries.iter().flat_map(|it| it.waking_thread().into_iter().chain([&*it.thread]));
        let tids: BTreeSet<_> = threads.map(|thread| thread.tid).collect();
        let budgets: Vec<_> = tids.into_iter().filter_map(|tid| self.budgets.of(tid)).collect();
        let seconds = node.stats.time.as_secs_f64();
        flows.spread(&budgets, Basis::Waker, seconds, |to| self.is_running(to));
        flows.into_edges(seconds)
    }

    /// Shares of the time that these wakers ended, and the share that nothing accounts for.
    fn follow_wakers(&self, at: usize, woken: &[(&Entry, &ThreadWaker)]) -> (Vec<Edge<'a>>, f64) {
        let wakers = woken.iter().map(|(_, waker)| waker.thread.tid);
        let wakers = wakers.collect::<FxHashSet<_>>().into_iter();
        let wakers: Vec<_> = wakers.filter_map(|tid| self.budgets.of(tid)).collect();
        let (mut flows, mut unseen) = (Flows::default(), 0.0);
        for (entry, waker) in woken {
            unseen += self.divide(at, entry.stats.time, waker, &mut flows);
        }
        let whole =
            unseen + flows.0.values().flat_map(FxHashMap::values).map(|it| it.1).sum::<f64>();
        let mut edges = flows.into_edges(whole);
        if edges.is_empty() {
            return (edges, 0.0);
        }
        let unexplained = self.cap(at, &wakers, &mut edges, unseen / whole);
        edges.retain(|edge| edge.share > 0.0 && !self.says_nothing(at, edge.to));
        (edges, unexplained)
    }

    /// Passes on the time that one waker ended. Returns the part in which it may have been running,
    /// in a recording without running time.
    fn divide(&self, at: usize, time: Duration, waker: &ThreadWaker, flows: &mut Flows<'a>) -> f64 {
        let Some(budget) = self.budgets.of(waker.thread.tid) else { return 0.0 };
        let (seconds, measured) = (time.as_secs_f64(), waker.time.divided());
        let part =
            |of| seconds * ratio(of, if measured.is_zero() { time } else { measured }).min(1.0);
        let longest =
            waker.meanwhile.as_ref().and_then(|own| self.budgets.node_of(waker.thread.tid, own));
        let longest =
            longest.filter(|&to| measured.is_zero() || self.nodes[to].entries[0].is_blocked());
        let overlap = longest.map_or(0.0, |_| part(waker.time.overlap));
        let mut spread = |seconds, test: &dyn Fn(usize) -> bool| {
            flows.spread(&[budget], Basis::Waker, seconds, |to| to != at && test(to))
        };
        let (overlap, unseen) = if measured.is_zero() {
            let waited = budget.time_where(|_| true);
            let ran = if self.budgets.has_running_time {
                Duration::ZERO
            } else {
                self.length.saturating_sub(waited)
            };
            let (rest, all) = (seconds - overlap, waited.saturating_add(ran));
            spread(rest * ratio(budget.time_where(|to| to != at), all), &|_| true);
            (overlap, rest * ratio(ran, all))
        } else {
            let [mut running, queueing, blocked] =
                [waker.time.running, waker.time.queueing, waker.time.blocked].map(part);
            if !spread(queueing, &|to| self.nodes[to].class().reason.is_cpu()) {
                running += queueing;
            }
            let overlap = overlap.min(blocked);
            spread(blocked - overlap, &|to| self.nodes[to].entries[0].is_blocked());
            (overlap, if spread(running, &|to| self.is_running(to)) { 0.0 } else { running })
        };
        if let Some(to) = longest.filter(|&to| to != at) {
            flows.add(to, Basis::Waker, budget.thread, overlap);
        }
        unseen
    }

    /// Limits each edge to the time that the wakers spent there, and returns the share that is left.
    fn cap(&self, at: usize, wakers: &[&Budget], edges: &mut [Edge], mut unseen: f64) -> f64 {
        let node = &self.nodes[at];
        let waiters = node.threads();
        let squares: f64 = waiters.iter().map(|it| it.time.as_secs_f64().powi(2)).sum();
        // For at least about as long as a typical waiter waited, somebody kept it waiting.
        let contended = (squares / node.stats.time.as_secs_f64().max(1e-9)).max(1e-9);
        let spent = |edge: &Edge| total(wakers.iter().map(|it| it.time_where(|to| to == edge.to)));
        let mut room: Vec<_> = edges.iter().map(|it| spent(it).as_secs_f64() / contended).collect();
        // Holders of a lock also wait where they do not hold it: at home, or several at once.
        // Of their other waits, the largest is believed first.
        let is_blocked = |to: usize| self.nodes[to].entries[0].is_blocked();
        let may_be_held = |edge: &&Edge| {
            is_blocked(edge.to)
                && self.nodes[edge.to].class().verdict == Verdict::Stall
                && spent(edge) <= self.length.mul_f64(1.25)
        };
        let believed = edges.iter().find(may_be_held).map(|edge| edge.to);
        let is_doubtful = |edge: &Edge| is_blocked(edge.to) && Some(edge.to) != believed;
        if node.class().reason == Reason::Lock && node.is_woken_by(node) {
            let sure = edges.iter().zip(&room).filter(|(edge, _)| !is_doubtful(edge));
            let rest = (1.0 - sure.map(|(_, room)| room).sum::<f64>()).max(0.0);
            for (_, room) in edges.iter().zip(&mut room).filter(|(edge, _)| is_doubtful(edge)) {
                *room = room.min(rest);
            }
        }
        for _ in 0..4 {
            let over = edges.iter().zip(&room).map(|(edge, room)| (edge.share - room).max(0.0));
            let excess: f64 = over.sum();
            let open = edges.iter().zip(&room).filter(|(edge, room)| edge.share < **room);
            let open = unseen + open.map(|(edge, _)| edge.share).sum::<f64>();
            let growth = if open > 0.0 { 1.0 + excess / open } else { 1.0 };
            for (edge, &room) in edges.iter_mut().zip(&room) {
                edge.share = if edge.share < room { edge.share * growth } else { room };
            }
            unseen *= growth;
        }
        edges.iter_mut().zip(room).for_each(|(edge, room)| edge.share = edge.share.min(room));
        (1.0 - edges.iter().map(|edge| edge.share).sum::<f64>()).max(0.0)
    }

    /// A server's wait for a request overlaps the start of its client's wait for the reply. And one
    /// that sleeps in its event loop has the request in a form that no thread shows.
    fn says_nothing(&self, from: usize, to: usize) -> bool {
        let (node, target) = (&self.nodes[from], &self.nodes[to]);
        let is_for_reply = matches!(node.class().reason, Reason::Network | Reason::Poll);
        match target.class().verdict {
            Verdict::Stall | Verdict::Running => false,
            Verdict::Idle if is_for_reply => true,
            _ => !node.is_woken_by(node) && target.is_woken_by(node),
        }
    }

    fn is_running(&self, at: usize) -> bool {
        self.nodes[at].class().reason == Reason::Running
    }
}
