//! Revises verdicts by what no single wait shows: who is kept waiting, and who waits for whom.

use super::demand::demands;
use super::place::Depth;
use super::turns::is_of_unknown_end;
use super::workers::is_away;
use super::{
    Edge, Entry, Graph, Node, Profile, Reason, Share, Site, Verdict, Waiting, bars, pool, total,
};
use crate::model::{Endpoint, Interrupt, Object, Sight, Sighting, Tid, Turn, Waker};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::Hash;
use std::time::Duration;

/// Each round carries a verdict one link along a chain.
const MAX_ROUNDS: usize = 4;

/// A change to an entry's class.
#[derive(Clone, Copy)]
struct Ruling {
    verdict: Verdict,
    reason: Option<Reason>,
    evidence: &'static str,
}

const fn stall(evidence: &'static str) -> Ruling {
    Ruling { verdict: Verdict::Stall, reason: None, evidence }
}

const fn idle(evidence: &'static str) -> Ruling {
    Ruling { verdict: Verdict::Idle, reason: None, evidence }
}

const AT_WORK: Ruling = stall("clients wait for its thread");
const RELAYING: Ruling = stall("clients wait while replies are owed to it");
const CALLING: Ruling = stall("its event loop is owed replies, and has no clients that are seen");
const AWAY: Ruling = stall("its thread is away from its clients");
const HELD_UP: Ruling = stall("its waker was stalled");
const HOLDS_UP: Ruling = stall("others wait behind it");
const RETRYING: Ruling = stall("it sleeps again and again while another holds a lock on its file");
const CONTENDED: Ruling =
    Ruling { reason: Some(Reason::Lock), ..stall("its waiters hand one futex to each other") };
const AT_HOME: Ruling = idle("its thread waits nowhere nearer to its root");
const PARKED: Ruling = idle("a pool parked in its start routine");
const TAKING_TURNS: Ruling = idle("it queues for a turn to wait for connections");
const POLLING: Ruling = idle("its server sleeps too, as it does during a long poll");
const STANDING_BY: Ruling = idle("the holder of its lock is its like, and answers the clients");
const UNWANTED: Ruling = idle("no client of its program is kept waiting");
const ATTENDING: Ruling = idle("its thread only paces, feeds or outlives others");

/// Whether it is idle for no other reason than that no client waits.
pub(super) fn is_unwanted(entry: &Entry) -> bool {
    entry.class.evidence == Some(UNWANTED.evidence)
}

/// Whether it is a stall for no other reason than that others wait behind it.
pub(super) fn only_holds_up(entry: &Entry) -> bool {
    entry.class.evidence == Some(HOLDS_UP.evidence)
}

type Rulings = FxHashMap<*const Entry, Ruling>;

fn rule<'a>(rulings: &mut Rulings, entries: impl IntoIterator<Item = &'a Entry>, ruling: Ruling) {
    rulings.extend(entries.into_iter().map(|entry| (std::ptr::from_ref(entry), ruling)));
}

/// Whether a verdict has become `Stall`.
fn apply(profile: &mut Profile, rulings: Rulings) -> bool {
    for entry in &mut profile.entries {
        if let Some(ruling) = rulings.get(&std::ptr::from_ref(entry)) {
            let class = &mut entry.class;
            entry.was_idle |=
                class.verdict == Verdict::Idle && ruling.evidence == HOLDS_UP.evidence;
            if let Some(reason) = ruling.reason.filter(|&reason| reason != class.reason) {
                (class.reason, class.what) = (reason, None);
            }
            (class.verdict, class.evidence) = (ruling.verdict, Some(ruling.evidence));
        }
    }
    rulings.values().any(|ruling| ruling.verdict == Verdict::Stall)
}

/// Finds the demands of a profile that has not been filtered, and revises its verdicts.
pub(super) fn revise(profile: &mut Profile) {
    apply(profile, by_empty_loops(profile));
    let entries: Vec<_> = profile.unfiltered().collect();
    profile.demands = demands(&entries, &profile.evidence, profile.recording.length);
    super::goroutines::join(profile);
    apply(profile, by_clients(profile));
    for round in 1..=MAX_ROUNDS {
        let graph = Graph::new(profile);
        let mut rulings = by_wakers(&graph);
        let is_last =
            round == MAX_ROUNDS || rulings.values().all(|it| it.verdict != Verdict::Stall);
        if is_last {
            rulings = by_homes(&graph, profile).into_iter().chain(rulings).collect();
        }
        apply(profile, rulings);
        if is_last {
            break;
        }
    }
}

fn by_thread(profile: &Profile) -> FxHashMap<Tid, Vec<&Entry>> {
    let mut threads = FxHashMap::<_, Vec<_>>::default();
    profile.unfiltered().for_each(|entry| threads.entry(entry.thread.tid).or_default().push(entry));
    threads
}

/// An event loop that has no socket for the moment is at home as it is with them. With a single client,
/// it is known only as a wait for the next request.
fn by_empty_loops(profile: &Profile) -> Rulings {
    fn spot(entry: &Entry) -> impl Eq + Hash {
        let Site { call, frames, application, .. } = &*entry.class.site;
        (&entry.thread.process, call, frames, application, Depth::if_known(entry))
    }
    let is_poll = |it: &Entry| it.class.reason == Reason::Poll;
    let is_home = |it: &&Entry| {
        let has_client = it.turn() == Turn::NextRequest && !it.class.site.frames.is_empty();
        it.class.verdict == Verdict::Idle && it.object.is_some() && (is_poll(it) || has_client)
    };
    let homes: FxHashSet<_> = profile.entries.iter().filter(is_home).map(spot).collect();
    let is_empty =
        |it: &&Entry| is_poll(it) && it.class.verdict == Verdict::Unclear && it.object.is_none();
    let at_home = profile.entries.iter().filter(is_empty).filter(|it| homes.contains(&spot(it)));
    let mut rulings = Rulings::default();
    rule(&mut rulings, at_home, idle("it is an event loop"));
    rulings
}

/// Whatever a thread waits for while clients wait for it, they wait for too.
fn by_clients(profile: &Profile) -> Rulings {
    let mut rulings = Rulings::default();
    let threads = if profile.demands.is_empty() { Default::default() } else { by_thread(profile) };
    for demand in &profile.demands {
        for entries in demand.workers.iter().filter_map(|tid| threads.get(tid)) {
            let home = Depth::of_home(entries);
            for &entry in
                entries.iter().filter(|it| it.is_blocked() && it.class.verdict != Verdict::Stall)
            {
                if is_away(entry, home, demand.blame) {
                    rule(&mut rulings, [entry], AT_WORK);
                } else if entry.class.verdict == Verdict::Unclear {
                    rule(&mut rulings, [entry], AT_HOME);
                }
            }
        }
        let relays = profile.entries.iter().filter(|it| demand.relays.contains(&it.thread.pid));
        rule(&mut rulings, relays.filter(|entry| entry.is_event_loop()), RELAYING);
    }
    rulings
}

fn by_wakers(graph: &Graph) -> Rulings {
    let mut rulings = Rulings::default();
    for (at, node) in
        graph.nodes.iter().enumerate().filter(|(_, node)| node.entries[0].is_blocked())
    {
        let verdict = node.class().verdict;
        let ruling = match verdict {
            Verdict::Unclear if is_parked_pool(graph, node) => PARKED,
            Verdict::Idle if only_calls(graph, node) && !polls_long(graph, node) => CALLING,
            Verdict::Stall if stands_by(graph, node) => STANDING_BY,
            Verdict::Stall if polls_long(graph, node) => POLLING,
            Verdict::Stall | Verdict::Unclear if takes_turns(graph, node) => TAKING_TURNS,
            Verdict::Unclear if is_contended(node) => CONTENDED,
            Verdict::Unclear if graph.matters(node) && is_held_up(graph, at) => HELD_UP,
            Verdict::Unclear if retries_a_lock(graph, node) => RETRYING,
            Verdict::Stall if graph.matters(node) => {
                rule(&mut rulings, holding_up(graph, node), HOLDS_UP);
                continue;
            }
            _ => continue,
        };
        rule(&mut rulings, node.entries.iter().copied(), ruling);
    }
    rulings
}

/// Settles what is still unclear, thread by thread.
fn by_homes(graph: &Graph, profile: &Profile) -> Rulings {
    let (mut rulings, threads) = (Rulings::default(), by_thread(profile));
    let mut company = FxHashMap::<_, usize>::default();
    threads.values().for_each(|entries| *company.entry(entries[0].thread.pid).or_default() += 1);
    let answering = graph
        .nodes
        .iter()
        .map(|it| it.entries[0])
        .filter(|it| graph.is_answering(it) && graph.has_traffic(it));
    let units: FxHashSet<_> =
        answering.map(|it| &it.cgroup.path).filter(|it| &***it != "/").collect();
    for entries in threads.values() {
        let unclear = || entries.iter().copied().filter(|it| it.class.verdict == Verdict::Unclear);
        let Some(first) = unclear().next() else { continue };
        let time = total(entries.iter().map(|entry| entry.stats.time));
        // A rare wait, such as for a page or at its start, says nothing of a thread's loop.
        let mut usual = entries.clone();
        usual.retain(|it| it.is_blocked() && it.stats.time >= time / 200);
        let outermost = usual.iter().map(|entry| Depth::of(entry)).min();
        let is_lone = usual.iter().all(|entry| Some(Depth::of(entry)) == outermost);
        let serves = entries.iter().any(|it| it.is_intake() || it.turn() == Turn::NextRequest);
        let is_work = |it: &&Entry| it.waking_thread().is_some() || it.turn() == Turn::Stream;
        let is_fed = unclear().filter(is_work).map(|it| it.stats.count.min(2)).sum::<u64>() > 1;
        let is_answering = graph.is_answering(first);
        for entry in unclear().filter(|entry| !entry.stack.user.is_empty()) {
            let (depth, recurs) = (Depth::of(entry), entry.stats.count > 1);
            let is_outermost = outermost.is_none_or(|outermost| depth <= outermost);
            let is_shallow = entry.class.site.depth.is_some_and(|depth| depth <= 2);
            let attends = is_lone && is_shallow && company[&entry.thread.pid] > 1;
            let ruling = match entry.class.reason {
                _ if serves && !entry.turn().is_accepted() => AWAY,
                _ if is_answering => UNWANTED,
                _ if is_outermost && !is_lone && is_for_work(entries, depth) => AT_HOME,
                _ if is_lone && is_fed => AT_HOME,
                Reason::Child if is_lone && !recurs => ATTENDING,
                Reason::Sleep if attends || (is_lone && units.contains(&entry.cgroup.path)) => {
                    ATTENDING
                }
                _ if attends && entry.thread.pid.0 == entry.thread.tid.0 => ATTENDING,
                _ => continue,
            };
            rule(&mut rulings, [entry], ruling);
        }
    }
    rulings
}

/// Home is where work arrives, again and again.
fn is_for_work(entries: &[&Entry], depth: Depth) -> bool {
    let there = entries.iter().filter(|it| it.is_blocked() && Depth::of(it) == depth);
    there.fold(0, |sum: u64, entry| sum.saturating_add(entry.stats.count)) > 1
}

/// Several threads that spent the recording in their start routine or one call below it, and
/// that nothing but timers woke. A hung request stands deeper.
fn is_parked_pool(graph: &Graph, node: &Node) -> bool {
    let class = node.class();
    let deepest = match class.reason {
        Reason::Condvar | Reason::Poll => 2,
        Reason::Sleep => 1,
        _ => return false,
    };
    if class.verdict != Verdict::Unclear || class.site.depth.is_none_or(|depth| depth > deepest) {
        return false;
    }
    // The wake-up that tells a pool to exit is no work.
    let threads = node.threads();
    let is_timer = |entry: &Entry| matches!(entry.waker, Some(Waker::Interrupt(Interrupt::Timer)));
    let woken = node.entries.iter().filter(|entry| entry.waker.is_some() && !is_timer(entry));
    let wakeups = woken.fold(0, |sum: u64, entry| sum.saturating_add(entry.stats.count));
    threads.len() > 1 && wakeups <= threads.len() as u64 && threads[1].time >= graph.length / 2
}

/// Whether it is the event loop of a program whose clients, if any, are not seen, and is owed several replies.
fn only_calls(graph: &Graph, node: &Node) -> bool {
    let first = node.entries[0];
    let owed = || Waiting::of(graph.evidence.of(Sight::Owed, first.thread.pid));
    first.is_event_loop()
        && (!graph.is_served(first) || graph.evidence.udp_ports(first.thread.pid).next().is_some())
        && graph.evidence.mean(owed().time) >= bars::CALLS
        && owed().oldest >= bars::LONG_WAIT
}

/// Whether threads for which no client waits await replies from a server that is seen to be idle.
fn polls_long(graph: &Graph, node: &Node) -> bool {
    let is_parked =
        |peer: &Share<Endpoint>| graph.server_at(&peer.of).is_some_and(|it| !it.is_explained());
    let is_awaited =
        |it: &&Entry| graph.demands.iter().any(|demand| demand.workers.contains(&it.thread.tid));
    (node.entries[0].turn() == Turn::Reply || only_calls(graph, node))
        && graph.peers_of(node).first().is_some_and(is_parked)
        && !node.entries.iter().any(is_awaited)
}

/// Whether processes wait for the file lock that makes another of their program the one that listens.
fn stands_by(graph: &Graph, node: &Node) -> bool {
    let listens = |pid| graph.evidence.listeners.iter().any(|it| it.pid == pid);
    let first = node.entries[0];
    let leads = |it: &&Sighting| listens(it.pid) && it.process == first.thread.process;
    graph.is_answering(first)
        && node.stats.unfinished >= node.stats.time
        && graph.file_lock_holders(first).iter().any(leads)
        && first.class.reason == Reason::Lock
        && !listens(first.thread.pid)
}

/// Whether a pool queues for a lock under which one of them waits for a connection.
fn takes_turns(graph: &Graph, node: &Node) -> bool {
    let first = node.entries[0];
    if !node.awaits_a_thread() || first.class.reason == Reason::Poll || !graph.is_answering(first) {
        return false;
    }
    let is_leader = |other: &Node| {
        let leader = other.entries[0];
        leader.is_intake()
            && leader.thread.process == first.thread.process
            && pool(&leader.thread.comm) == pool(&first.thread.comm)
            && leader.stands_beside(first)
    };
    let elsewhere = node.edges.iter().filter(|edge| {
        let target = &graph.nodes[edge.to];
        !edge.basis.is_guess() && !is_leader(target) && target.class().verdict != Verdict::Idle
    });
    elsewhere.map(|edge| edge.share).sum::<f64>() < 0.5
        && graph.nodes.iter().any(|other| other.stats.time >= graph.length / 4 && is_leader(other))
}

/// Waiters for a lock share its futex and wake each other. Idle workers are woken by a producer.
fn is_contended(node: &Node) -> bool {
    if !matches!(node.class().reason, Reason::Lock | Reason::Other) || !node.is_woken_by(node) {
        return false;
    }
    // A node spans the processes of one program. Each may have a futex of its own, and forked ones
    // that share a futex have it at one address.
    let mut futexes = FxHashMap::<u64, (FxHashSet<_>, FxHashMap<_, Duration>)>::default();
    for entry in &node.entries {
        if let Some(&Object::Futex { address, .. }) = entry.object.as_deref() {
            let (waiters, by_process) = futexes.entry(address).or_default();
            waiters.insert(entry.thread.tid);
            let time = by_process.entry(entry.thread.pid).or_default();
            *time = time.saturating_add(entry.stats.time);
        }
    }
    let mut hottest = FxHashMap::<_, Duration>::default();
    let shared = futexes.into_values().filter(|(waiters, _)| waiters.len() > 1);
    for (pid, time) in shared.flat_map(|(_, by_process)| by_process) {
        hottest.entry(pid).and_modify(|most| *most = time.max(*most)).or_insert(time);
    }
    total(hottest.into_values()) > node.stats.time / 2
}

fn retries_a_lock(graph: &Graph, node: &Node) -> bool {
    let is_brief =
        node.stats.longest.is_some_and(|wait| wait.length <= Duration::from_millis(1100));
    node.class().reason == Reason::Sleep
        && is_brief
        && !graph.is_answering(node.entries[0])
        && node.time_where(|it| !graph.file_lock_holders(it).is_empty()) > node.stats.time / 2
}

/// Whether a wait for another thread's result leads to a stall. Event loops and parents wait for
/// many things at once, and a server's client is no part of its work.
fn is_held_up(graph: &Graph, at: usize) -> bool {
    let node = &graph.nodes[at];
    let awaits_result = match node.class().reason {
        Reason::Condvar | Reason::Lock | Reason::Pipe | Reason::Other => true,
        Reason::Network => is_of_unknown_end(node.entries[0].object.as_deref()),
        _ => false,
    };
    let stalled = node.edges.iter().filter(|edge| {
        let target = &graph.nodes[edge.to];
        target.class().verdict == Verdict::Stall && target.entries[0].is_blocked()
    });
    // A worker that waits for work from those who wait for it is not held up by them.
    let is_awaited = |&other: &usize| other != at && graph.nodes[other].is_woken_by(node);
    awaits_result && stalled.map(|edge| edge.share).sum::<f64>() >= 0.5 && {
        let causes = graph.causes_of(at);
        let chain = causes.roots.first().into_iter().flat_map(|root| &root.chain);
        !chain.map(|step| &step.node).any(is_awaited)
    }
}

/// The entries that do not look like stalls but that a stalled node waits behind. Their
/// pool-mates, which hold nothing, stay as they are.
fn holding_up<'a>(graph: &Graph<'a>, node: &Node<'a>) -> Vec<&'a Entry> {
    let mut entries = Vec::new();
    let least = graph.length.mul_f64(bars::STALL).min(bars::LONG_WAIT * 5);
    let is_large =
        |edge: &&Edge| edge.share >= 0.25 && node.stats.time.mul_f64(edge.share.min(1.0)) >= least;
    for edge in node.edges.iter().filter(is_large) {
        let target = &graph.nodes[edge.to];
        if matches!(target.class().verdict, Verdict::Unclear | Verdict::Idle) {
            let own: FxHashMap<_, _> =
                target.threads().iter().map(|it| (it.of.tid, it.time)).collect();
            let holders = (edge.threads.iter())
                .filter(|waker| own.get(&waker.of.tid).is_some_and(|&own| waker.time >= own / 10));
            let holders: FxHashSet<_> = holders.map(|waker| waker.of.tid).collect();
            entries.extend(target.entries.iter().filter(|it| holders.contains(&it.thread.tid)));
        }
    }
    entries
}
