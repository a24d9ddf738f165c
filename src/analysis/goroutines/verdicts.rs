//! Which goroutines are at home and which at work, where their stacks alone do not say.

use super::time_of;
use crate::analysis::{Demand, Entry, Evidence, Graph, Profile, Reason, Verdict, tally, total};
use crate::model::{Endpoint, Object, Peer, Pid, Primitive, Sight, TaskState, Tid, Turn};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use std::time::Duration;

/// Each round carries a verdict one link along a chain.
const MAX_ROUNDS: usize = 3;
/// A goroutine with no more frames of its own than this waits in its main loop.
const HOME_DEPTH: usize = 2;
/// What runs the handler of a request.
const HANDLERS: [&str; 2] =
    ["net/http.serverHandler.ServeHTTP", "google.golang.org/grpc.(*Server).processUnaryRPC"];

fn rule(entry: &mut Entry, verdict: Verdict, evidence: &'static str) {
    (entry.class.verdict, entry.class.evidence) = (verdict, Some(evidence));
}

/// Puts the goroutines among a profile's entries, and in their threads' place where clients wait.
pub fn join(profile: &mut Profile) {
    let mut entries = std::mem::take(&mut profile.goroutines.entries);
    if entries.is_empty() {
        return;
    }
    let serving = serving(&entries);
    profile.demands.retain(|demand| !is_at_rest(demand, &entries, &serving));
    let awaited = awaited(profile);
    for entry in &mut entries {
        let serves = serving.contains(&entry.thread.tid);
        if entry.task_state() == Some(TaskState::InCall) && entry.class.verdict == Verdict::Unclear
        {
            take_after_threads(entry, profile);
        }
        await_reply(entry, serves, &profile.evidence);
        let is_for_others = entry.class.reason == Reason::Condvar;
        if serves
            && !is_for_others
            && awaited.contains(&entry.thread.pid)
            && entry.class.verdict == Verdict::Unclear
        {
            rule(entry, Verdict::Stall, "clients wait for it");
        }
        // More clients bring more connections.
        let is_connection =
            entry.class.verdict == Verdict::Idle && (serves || entry.turn().is_accepted());
        if let Some(own) = entry.goroutines.as_mut().filter(|own| own.growth.is_some()) {
            if is_connection || entry.class.verdict == Verdict::Running {
                own.growth = None;
            } else if entry.class.verdict != Verdict::Stall {
                rule(entry, Verdict::Stall, "more and more goroutines stay there");
            }
        }
    }
    profile.aside.append(&mut entries);
    (0..MAX_ROUNDS).all(|_| follow_chains(profile, &serving, &awaited));
    take_over_clients(profile, &serving);
}

/// Settles what is still unclear, once the threads have their verdicts.
pub fn settle(profile: &mut Profile) {
    let (serving, awaited) = (serving(&profile.aside), awaited(profile));
    let listening: FxHashSet<_> = profile.evidence.listeners.iter().map(|it| it.pid).collect();
    let is_unclear = |it: &&mut Entry| it.is_goroutines() && it.class.verdict == Verdict::Unclear;
    for entry in profile.aside.iter_mut().filter(is_unclear) {
        let (pid, depth) = (entry.thread.pid, entry.class.site.depth);
        if entry.stack.user.is_empty()
            || (awaited.contains(&pid) && serving.contains(&entry.thread.tid))
        {
            continue;
        }
        if depth.is_some_and(|depth| depth <= HOME_DEPTH) {
            rule(entry, Verdict::Idle, "it waits in its start routine");
        } else if listening.contains(&pid) && !awaited.contains(&pid) {
            rule(entry, Verdict::Idle, "no client of its program is kept waiting");
        }
    }
    let length = profile.recording.length;
    for entry in profile.aside.iter_mut().filter(|it| is_generator(it, length)) {
        if listening.contains(&entry.thread.pid) && !awaited.contains(&entry.thread.pid) {
            rule(entry, Verdict::Idle, "it has something ready that nobody wants yet");
        }
    }
}

/// One goroutine that has waited to send from its start routine for most of the recording.
fn is_generator(entry: &Entry, length: Duration) -> bool {
    entry.primitive(Primitive::Send).is_some()
        && entry.class.site.depth.is_some_and(|depth| depth <= HOME_DEPTH)
        && entry.stats.time <= length.saturating_add(length / 4)
        && entry.stats.longest.is_some_and(|wait| wait.length >= length / 2)
}

/// In HTTP/2 and its like, a connection's last data can be an acknowledgement, which wants no answer.
/// Then a goroutine reads from it at leisure, and none has a request in hand or is held up.
fn is_at_rest(demand: &Demand, entries: &[Entry], serving: &FxHashSet<Tid>) -> bool {
    let own = || entries.iter().filter(|it| demand.processes.contains(&it.thread.pid));
    let reads = |it: &&Entry| match (it.object.as_deref(), &demand.service) {
        (
            Some(Object::Socket(Peer::Inet { local, .. }, Turn::Accepted)),
            Endpoint::Inet { address, .. },
        ) => local.port() == address.port() && it.class.verdict == Verdict::Idle,
        _ => false,
    };
    let is_busy = |it: &&Entry| match serving.contains(&it.thread.tid) {
        true => it.class.verdict != Verdict::Idle,
        false => it.is_at_work() && it.class.reason != Reason::Condvar,
    };
    let waiting = demand.all().time;
    time_of(own().filter(reads)) >= waiting / 4 * 3 && time_of(own().filter(is_busy)) < waiting / 4
}

/// The processes whose clients wait.
fn awaited(profile: &Profile) -> FxHashSet<Pid> {
    profile.demands.iter().flat_map(|demand| &demand.processes).copied().collect()
}

/// The kinds that have clients in hand: those that read from one, that run a handler, or
/// that were started by a function that accepts connections.
fn serving(entries: &[Entry]) -> FxHashSet<Tid> {
    let entries = || entries.iter().filter(|entry| entry.is_goroutines());
    let mut acceptors = FxHashMap::<Pid, Vec<String>>::default();
    for entry in entries().filter(|entry| entry.turn() == Turn::Listening) {
        let is_accept = |name: &str| {
            name.to_ascii_lowercase().rsplit('.').next().is_some_and(|it| it.starts_with("accept"))
        };
        let names: Vec<_> = entry.functions().map(|it| &it.name).collect();
        let caller = names.windows(2).find(|pair| is_accept(pair[0]) && !is_accept(pair[1]));
        acceptors
            .entry(entry.thread.pid)
            .or_default()
            .extend(caller.map(|pair| format!(" from {}", pair[1])));
    }
    let serves = |entry: &&Entry| {
        let mut starters = acceptors.get(&entry.thread.pid).into_iter().flatten();
        // What `main` starts is as likely to work in the background.
        starters.any(|it| {
            entry.thread.comm.ends_with(it)
                && (it != " from main.main" || entry.turn() == Turn::Connected)
        }) || entry.turn().is_accepted()
            || entry.functions().any(|it| HANDLERS.contains(&&*it.name))
    };
    entries().filter(serves).map(|entry| entry.thread.tid).collect()
}

/// What a system call is for, the kernel's frames of the thread that makes it say best.
fn take_after_threads(call: &mut Entry, profile: &Profile) {
    let inside = profile.passing().filter(|it| it.carries(call));
    let (blocked, others): (Vec<_>, Vec<_>) = inside.partition(|it| it.is_blocked());
    let classes = tally(
        blocked.into_iter().map(|it| ((it.class.reason, it.class.verdict), it, it.stats.time)),
    );
    let ran = time_of(others.into_iter().filter(|it| it.class.reason != Reason::Runqueue));
    let (reason, verdict, what) = match classes.first() {
        Some(most) if most.time >= ran / 2 && most.time >= call.stats.time / 20 => {
            (most.of.class.reason, most.of.class.verdict, most.of.class.what.clone())
        }
        _ if ran >= call.stats.time / 2 => (Reason::Running, Verdict::Running, None),
        _ => return,
    };
    (call.class.reason, call.class.what) = (reason, what);
    rule(call, verdict, "the stack of its thread");
}

/// A read from a server is for a reply if one is owed, or if a client's request is in hand.
fn await_reply(entry: &mut Entry, serves: bool, evidence: &Evidence) {
    let Some(Object::Socket(peer @ Peer::Inet { remote: Some(remote), .. }, Turn::Connected)) =
        entry.object.as_deref()
    else {
        return;
    };
    let is_it = |at: &Endpoint| matches!(at, Endpoint::Inet { address, .. } if address == remote);
    let owed =
        evidence.sightings(Sight::Owed).filter(|it| it.pid == entry.thread.pid && is_it(&it.at));
    let is_owed = total(owed.map(|it| it.time)) >= entry.stats.time / 2;
    if entry.class.verdict == Verdict::Unclear && (serves || is_owed) {
        entry.object = Some(Arc::new(Object::Socket(peer.clone(), Turn::Reply)));
        entry.class.what = Some("a server's reply".into());
        let why =
            if is_owed { "it connected, and has sent last" } else { "it has a client in hand" };
        rule(entry, Verdict::Stall, why);
    }
}

/// Whom stalled goroutines wait behind is stalled too. So is a handler that waits for a message, if
/// others are at work to send it: otherwise it may be a long poll. False if nothing changes.
fn follow_chains(
    profile: &mut Profile,
    serving: &FxHashSet<Tid>,
    awaited: &FxHashSet<Pid>,
) -> bool {
    let has_clients =
        |it: &Entry| serving.contains(&it.thread.tid) && awaited.contains(&it.thread.pid);
    let may_lead_on = |it: &&Entry| {
        it.task_state() == Some(TaskState::Parked)
            && (it.class.verdict == Verdict::Stall || has_clients(it))
    };
    if time_of(profile.aside.iter().filter(may_lead_on)) < profile.recording.length / 10 {
        return false;
    }
    let (graph, mut rulings) = (Graph::new(profile), FxHashMap::default());
    for node in graph.nodes.iter().filter(|it| it.is_goroutines() && it.awaits_a_thread()) {
        if node.class().verdict == Verdict::Stall {
            for edge in node.edges.iter().filter(|edge| edge.share >= 0.25) {
                let holds = |it: &&&Entry| {
                    !it.is_at_work() && edge.threads.iter().any(|by| *by.of == *it.thread)
                };
                let holders = graph.nodes[edge.to].entries.iter().filter(holds);
                rulings
                    .extend(holders.map(|&it| (std::ptr::from_ref(it), "others wait behind it")));
            }
        } else if !node.edges.is_empty() {
            let handlers = node.entries.iter().filter(|it| has_clients(it));
            rulings.extend(
                handlers
                    .map(|&it| (std::ptr::from_ref(it), "clients wait for it, and others work")),
            );
        }
    }
    for entry in profile.aside.iter_mut().filter(|entry| entry.is_goroutines()) {
        if let Some(evidence) = rulings.get(&std::ptr::from_ref(entry)) {
            rule(entry, Verdict::Stall, evidence);
        }
    }
    !rulings.is_empty()
}

/// The threads of a Go process only lend themselves to the goroutines that have the clients.
fn take_over_clients(profile: &mut Profile, serving: &FxHashSet<Tid>) {
    let at_work =
        || profile.aside.iter().filter(|it| serving.contains(&it.thread.tid) && it.is_at_work());
    for demand in &mut profile.demands {
        let workers: Vec<_> =
            at_work().filter(|it| demand.processes.contains(&it.thread.pid)).collect();
        if time_of(workers.iter().copied())
            < demand.unanswered.time.saturating_add(demand.watched.time) / 4
        {
            continue;
        }
        let pids: FxHashSet<_> = workers.iter().map(|it| it.thread.pid).collect();
        for entry in
            profile.entries.iter().chain(&profile.aside).filter(|it| pids.contains(&it.thread.pid))
        {
            demand.workers.remove(&entry.thread.tid);
        }
        demand.relays.retain(|pid| !pids.contains(pid));
        demand.workers.extend(workers.iter().map(|it| it.thread.tid));
    }
}
