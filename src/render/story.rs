//! Findings in words, the same in every format.

use super::Options;
use super::style::clip;
use super::units::{count, counted, duration, percent, time_of_day};
use crate::analysis::{
    Busy, Deadlock, Finding, Graph, Moment, Node, Reason, Share, Site, Stats, Verdict, WakerGroup,
    interrupt_label, object_label, pool, symbol_label, tally, thread_label,
};
use crate::model::{Ending, Interrupt, Object, Stack, Thread, WakerTime};
use std::time::Duration;

/// The most characters of one function's name in a call site.
const NAME_WIDTH: usize = 64;

/// A finding: its own paragraph, then one for each link in its chain of causes or its cycle.
pub struct Story<'a> {
    pub paragraphs: Vec<Paragraph<'a>>,
}

/// A sentence, and the facts that go with it.
pub struct Paragraph<'a> {
    pub headline: String,
    /// Such as `("on", "/var/lib/redis/appendonly.aof")`.
    pub facts: Vec<(&'static str, String)>,
    /// The stack with the most time.
    pub stack: Option<&'a Stack>,
    /// If the wakers were busy, the stack at which they ran most.
    pub running: Option<&'a Stack>,
}

/// Puts a finding into words. They hold names from profiled processes, which a format escapes.
pub fn story<'a>(graph: &Graph<'a>, finding: &Finding<'a>, options: &Options) -> Story<'a> {
    let (head, chain) = match finding {
        Finding::Deadlock(deadlock) => return deadlock_story(deadlock, options),
        Finding::Stall { node, chain } => (*node, chain),
    };
    let mut paragraphs = vec![paragraph(graph, head, chain.is_empty(), options)];
    for (at, step) in chain.iter().enumerate() {
        let mut next = paragraph(graph, step.node, at + 1 == chain.len(), options);
        let from = at.checked_sub(1).map_or(head, |before| chain[before].node);
        let node = &graph.nodes[step.node];
        // Of a node that is not a stall, only the wakers and their overlap are of interest.
        if let Some(edge) = graph.edge(from, step.node)
            && node.class().verdict != Verdict::Stall
        {
            let time = edge
                .threads
                .iter()
                .map(|it| it.time)
                .fold(Duration::ZERO, Duration::saturating_add);
            next.headline = headline(&edge.threads, time, node);
        }
        let share = (step.share * 20.0).round() * 5.0;
        next.headline = format!("because {} (explains ~{share}%)", next.headline);
        paragraphs.push(next);
    }
    Story { paragraphs }
}

/// Names some threads: `flusher/812 of db`, `8 threads of db (worker-*)`, `16 postgres processes`.
pub fn who(threads: &[&Thread]) -> String {
    let Some(first) = threads.first() else { return String::new() };
    let (number, process) = (count(threads.len() as u64), &first.process);
    let namesakes = threads.iter().all(|thread| thread.comm == *process);
    match threads {
        [_] if namesakes => thread_label(first),
        [_] => format!("{} of {process}", thread_label(first)),
        _ if !namesakes => format!("{number} threads of {process} ({})", pools(threads)),
        _ if threads.iter().all(|t| t.pid.0 == t.tid.0) => format!("{number} {process} processes"),
        _ => format!("{number} threads of {process}"),
    }
}

/// A call site from the inside out: `fsync ← flush ← commit`.
pub fn site_label(site: &Site, stack: &Stack, lines: bool) -> String {
    let own = site.frames.iter().map(|symbol| symbol_label(symbol, lines));
    let mut names: Vec<_> = site.call.as_deref().map(Into::into).into_iter().chain(own).collect();
    if names.is_empty() {
        let kernel = stack.kernel.iter().filter_map(|frame| frame.symbols.last());
        names.extend(kernel.take(3).map(|symbol| symbol_label(symbol, false)));
    }
    if site.frames.is_empty() && (names.is_empty() || stack.ending != Ending::Complete) {
        names.extend(stack.ending.marker().map(Into::into));
    }
    names.iter().map(|name| clip(name, NAME_WIDTH)).collect::<Vec<_>>().join(" ← ")
}

/// `~` to stand before figures of these waits, if a hundredth or more of their time is estimated.
pub fn about(stats: &Stats) -> &'static str {
    if stats.estimated > stats.time / 100 { "~" } else { "" }
}

/// The length of the longest of some waits, after a `~` if it is an estimate.
pub fn longest_length(longest: Moment) -> String {
    format!("{}{}", if longest.estimated { "~" } else { "" }, duration(longest.length))
}

/// The count, p99 and longest of some waits.
pub fn lengths(stats: &Stats) -> String {
    let about = about(stats);
    let mut parts = vec![format!("{about}{}", count(stats.occurrences()))];
    let Some(longest) = stats.longest else { return parts.remove(0) };
    if stats.unfinished >= stats.time {
        return format!("not ended, after {} or more", duration(longest.length));
    }
    if let Some(p99) = stats.quantile(0.99).filter(|_| stats.occurrences() > 1) {
        parts.push(format!("p99 {about}{}", duration(p99)));
    }
    let when = match longest {
        Moment { estimated: true, .. } => String::new(),
        Moment { open: true, end, .. } => format!(" not ended at {}", time_of_day(end)),
        Moment { end, .. } => format!(" until {}", time_of_day(end)),
    };
    parts.push(format!("longest {}{when}", longest_length(longest)));
    parts.join(", ")
}

fn headline(threads: &[Share<&Thread>], time: Duration, node: &Node) -> String {
    // Threads that only passed through would make a lone victim look like a crowd.
    let least = threads.iter().map(|share| share.time / 50).max().unwrap_or_default();
    let threads: Vec<_> = threads.iter().filter(|it| it.time >= least).map(|it| it.of).collect();
    let (who, class) = (who(&threads), node.class());
    let time = format!("{}{}", about(&node.stats), duration(time));
    let mut reasons = vec![class.reason.name()];
    let other = node.entries.iter().find(|entry| entry.class.reason != class.reason);
    reasons.extend(other.map(|entry| entry.class.reason.name()));
    if class.verdict != Verdict::Stall {
        reasons.push(class.verdict.name());
    }
    match (class.reason, &class.what) {
        (Reason::Sleep, None) => format!("{who} slept {time} [{}]", reasons.join(", ")),
        _ => format!("{who} waited {time} for {} [{}]", class.phrase(), reasons.join(", ")),
    }
}

fn paragraph<'a>(graph: &Graph<'a>, at: usize, is_root: bool, options: &Options) -> Paragraph<'a> {
    let node = &graph.nodes[at];
    let (class, total, sites) = (node.class(), node.stats.time, node.sites());
    let mut facts = vec![("waits", lengths(&node.stats))];
    if node.stats.queued_after > total / 4 {
        facts.push((
            "then",
            format!("{} more for a CPU, once woken", duration(node.stats.queued_after)),
        ));
    }
    if class.reason == Reason::Throttled && &*node.entries[0].cgroup.path != "/" {
        facts.push(("on", format!("cgroup {}", node.entries[0].cgroup.path)));
    }
    let objects = node.objects();
    // A futex of each thread's own, as in a JVM or PostgreSQL, identifies nothing.
    let is_telling = |on: &Share<&Object>| {
        !matches!(on.of, Object::Futex { .. }) || (on.time > total / 2 && !is_implied(node))
    };
    if objects.first().is_some_and(is_telling) {
        facts.push(("on", leaders(&objects, total, |on| object_label(on, options.addresses))));
    }
    for (rank, site) in sites.iter().enumerate().take(2) {
        let label = site_label(&site.of.class.site, &site.of.stack, options.lines);
        if !label.is_empty() && (rank == 0 || site.time >= total / 5) {
            facts.push(("in", qualified(label, site.time, total)));
        }
    }
    if class.site.frames.iter().any(|frame| &*frame.name == "[anon]") && is_root {
        facts.push((
            "",
            "[anon] is JIT code, which a perf map would name: see docs/symbols.md".into(),
        ));
    }
    let rivals = node.rivals();
    if !rivals.is_empty() && class.reason != Reason::Throttled {
        let names = tally(rivals.iter().map(|by| (pool(&by.of.comm), by.of, by.time)));
        let label = |rival: &&Thread| {
            let alike = rivals.iter().filter(|by| pool(&by.of.comm) == pool(&rival.comm));
            pool_of(&alike.map(|by| by.of).collect::<Vec<_>>())
        };
        let known =
            rivals.iter().map(|rival| rival.time).fold(Duration::ZERO, Duration::saturating_add);
        facts.push(("lost to", leaders(&names, known, label)));
    }
    if let Some(owner) = node.owners().first().filter(|owner| owner.time > total / 2) {
        let mut entries = graph.nodes.iter().flat_map(|node| &node.entries);
        let holder = entries.find(|entry| entry.thread.tid == owner.of);
        let unseen = || format!("thread {}, which never waited or has exited", owner.of);
        facts.push(("held by", holder.map_or_else(unseen, |entry| who(&[&entry.thread]))));
    } else if let Some(waker) = node.wakers().first().filter(|_| !is_implied(node)) {
        let label = waker_label(&waker.of, options.lines);
        if node.gil_holder.is_some() {
            facts.push(("held by", label));
        } else {
            facts.push(("woken by", qualified(label, waker.time, node.attributed)));
        }
    }
    let busy = graph.busy_wakers(node);
    facts.extend(busy.iter().flat_map(|busy| busy_facts(busy, class.reason, options.lines)));
    if let Some(decided_by) = class.decided_by().filter(|_| options.explain) {
        facts.push(("decided", format!("{}: {decided_by}", class.verdict.name())));
    }
    let stack = Some(&*sites[0].of.stack);
    let running = busy.and_then(|busy| Some(&*busy.sites.first()?.of.stack));
    Paragraph { headline: headline(&node.threads(), total, node), facts, stack, running }
}

fn busy_facts(busy: &Busy, reason: Reason, lines: bool) -> Vec<(&'static str, String)> {
    let mut facts = Vec::new();
    // Only the last moments of a wait for the GIL have a waker.
    if reason != Reason::Gil {
        let WakerTime { running, queueing, blocked, .. } = busy.time;
        let [running, queueing, blocked] =
            [running, queueing, blocked].map(|part| percent(part, busy.time.divided()));
        let division = format!("{running} running, {queueing} queueing and {blocked} waiting");
        facts.push(("", format!("which spent that time {division}")));
    }
    for (rank, site) in busy.sites.iter().enumerate().take(2) {
        if rank == 0 || site.time >= busy.sampled / 5 {
            let label = site_label(&site.of.class.site, &site.of.stack, lines);
            facts.push(("runs in", qualified(label, site.time, busy.sampled)));
        }
    }
    facts
}

/// That a timer ends a sleep and the disk a read is not worth a line.
fn is_implied(node: &Node) -> bool {
    matches!(node.class().reason, Reason::Disk | Reason::Pagefault | Reason::Sleep)
}

/// Names a group of wakers, and where they stood.
pub fn waker_label(group: &WakerGroup, lines: bool) -> String {
    match group {
        WakerGroup::Interrupt(Interrupt::Other) => "an interrupt".to_owned(),
        WakerGroup::Interrupt(source) => format!("a {} interrupt", interrupt_label(*source)),
        WakerGroup::Threads { threads, stack, .. } if stack.user.is_empty() => {
            format!("{} (outside the recording, or in the kernel)", pool_of(threads))
        }
        WakerGroup::Threads { threads, site, stack } => {
            format!("{} in {}", pool_of(threads), site_label(site, stack, lines))
        }
    }
}

/// A shorter [`who`]: `flusher/812`, `worker-* ×8`.
pub fn pool_of(threads: &[&Thread]) -> String {
    match threads {
        [one] => thread_label(one),
        _ => format!("{} ×{}", pools(threads), threads.len()),
    }
}

/// The first two names that the threads have, without their serial numbers.
fn pools(threads: &[&Thread]) -> String {
    let mut names: Vec<String> = Vec::new();
    for thread in threads {
        let numbered = |other: &&Thread| pool(&other.comm) == pool(&thread.comm);
        if names.len() == 3 {
            names[2] = "…".to_owned();
            break;
        }
        if names.iter().any(|name| pool(name.trim_end_matches('*')) == pool(&thread.comm)) {
            continue;
        }
        let vary = threads.iter().copied().filter(numbered).any(|other| other.comm != thread.comm);
        names.push(if vary { format!("{}*", pool(&thread.comm)) } else { thread.comm.to_string() });
    }
    names.join(", ")
}

/// The one or two largest shares, and how many others there are.
fn leaders<T>(shares: &[Share<T>], total: Duration, label: impl Fn(&T) -> String) -> String {
    let named = shares.iter().enumerate().take(2);
    let named = named.filter(|(rank, share)| *rank == 0 || share.time >= total / 10);
    let mut parts: Vec<_> = named.map(|(_, s)| qualified(label(&s.of), s.time, total)).collect();
    if shares[0].time < total - total / 10 && shares.len() > parts.len() {
        parts.push(counted((shares.len() - parts.len()) as u64, "other"));
    }
    parts.join(", ")
}

/// Puts a share before a label, unless it is nearly all.
fn qualified(label: String, part: Duration, total: Duration) -> String {
    if part >= total - total / 10 { label } else { format!("({}) {label}", percent(part, total)) }
}

fn deadlock_story<'a>(deadlock: &Deadlock<'a>, options: &Options) -> Story<'a> {
    let threads: Vec<_> = deadlock.waits.iter().map(|entry| &*entry.thread).collect();
    let moments = deadlock.waits.iter().filter_map(|entry| entry.stats.longest);
    let lasted = duration(moments.map(|moment| moment.length).min().unwrap_or_default());
    let what = if threads.len() == 1 { "a mutex that it holds" } else { "each other's mutexes" };
    let headline = format!("deadlock: {} waited {lasted} or more for {what}", who(&threads));
    let mut paragraphs =
        vec![Paragraph { headline, facts: Vec::new(), stack: None, running: None }];
    for (entry, holder) in deadlock.waits.iter().zip(threads.iter().cycle().skip(1)) {
        let lock = entry.object.as_ref().map(|lock| object_label(lock, options.addresses));
        let (waiter, holder) = (thread_label(&entry.thread), thread_label(holder));
        paragraphs.push(Paragraph {
            headline: format!("{waiter} waits for {}, held by {holder}", lock.unwrap_or_default()),
            facts: Vec::new(),
            stack: Some(&entry.stack),
            running: None,
        });
    }
    Story { paragraphs }
}
