//! One link of a chain of causes, as a paragraph.

use super::words::{about, leaders, lengths, pool_of, qualified, site_label, waker_label, who};
use super::{Paragraph, Teller};
use crate::analysis::{
    Basis, Busy, Entry, Node, Reason, Share, Step, Verdict, endpoint_label, object_label, pool,
    symbol_label, tally, total,
};
use crate::model::{Object, Thread, WakerTime};
use crate::render::units::{counted, duration, percent};

type Facts = Vec<(&'static str, String)>;

/// How a link's threads were found to be those that the link before waited for.
pub fn basis(step: &Step) -> &'static str {
    match step.basis {
        Basis::Waker => "they ended those waits",
        Basis::Rival => "they had the CPU",
        Basis::Owner => "the lock names its owner",
        Basis::FileLock => "the kernel lists them as holding the lock, or as reading the pipe",
        Basis::Child => "the waiters have started them",
        Basis::Server => "they serve the address that the reply is to come from",
        Basis::Calls => "inferred: replies are owed to them, though fewer than clients wait",
        Basis::Busy => "inferred: they alone of the pool are neither at home nor in the queue",
        Basis::Carrier => "the goroutines' stacks are on these threads",
        Basis::Receiver => "they were seen to receive from that channel",
        Basis::Inside => {
            "inferred: Go records no owner, but this stands further on in the code that takes it"
        }
        Basis::AtWork => "inferred: no other goroutines of the process are at work",
        Basis::Silent if step.part.threads().len() > 1 => {
            "inferred: any one of these, whose clients fell silent before the queue formed, may hold it"
        }
        Basis::Silent => "inferred: its client was the last to fall silent before the queue formed",
    }
}

impl<'a> Teller<'a, '_> {
    pub(super) fn link(self, step: &Step<'a>, is_root: bool) -> Paragraph<'a> {
        let node = &step.part;
        let mut paragraph = match node.class().reason {
            Reason::Running => self.running(node),
            _ => self.waiting(node, step.node),
        };
        let missing =
            paragraph.stack.filter(|_| is_root).and_then(|it| self.missing_names(node, it));
        paragraph.facts.extend(missing.map(|advice| ("names", advice)));
        paragraph
    }

    fn running(self, node: &Node<'a>) -> Paragraph<'a> {
        let headline =
            format!("{} ran for {} [running]", self.who(node), duration(node.stats.time));
        let (mut facts, hot) = (Facts::new(), node.hot_path());
        facts.extend(self.graph.limit_of(node).map(|limit| ("limit", self.limit(limit, true))));
        facts.extend(self.hot_path(node).map(|path| ("in", path)));
        let tids = node.entries.iter().map(|entry| entry.thread.tid).collect();
        let process = &node.entries[0].thread.process;
        let is_queue =
            |it: &&Node| it.class().reason.is_cpu() && it.entries[0].thread.process == *process;
        for queue in self.graph.nodes.iter().filter(is_queue).map(|it| it.of_threads(&tids)) {
            if tids.contains(&queue.entries[0].thread.tid) && queue.stats.time > node.stats.time / 4
            {
                facts.push((
                    "also",
                    format!("waited {} for {}", duration(queue.stats.time), queue.class().phrase()),
                ));
                facts.extend(rivals(&queue).map(|rivals| ("lost to", rivals)));
            }
        }
        Paragraph {
            headline,
            facts,
            stack: hot.map(|hot| &*hot.entry.stack),
            ..Paragraph::default()
        }
    }

    fn waiting(self, node: &Node<'a>, at: usize) -> Paragraph<'a> {
        let (class, whole, sites) = (node.class(), node.stats.time, node.sites());
        let mut facts = vec![("waits", lengths(&node.stats))];
        if node.is_goroutines() {
            facts = self.crowd_facts(node);
        }
        if node.stats.queued_after > whole / 4 {
            let more = duration(node.stats.queued_after);
            facts.push(("then", format!("{more} more for a CPU, once woken")));
        }
        let limit = self.graph.limit_of(node);
        facts.extend(limit.map(|limit| ("limit", self.limit(limit, true))));
        if class.reason == Reason::Throttled
            && limit.is_none()
            && &*node.entries[0].cgroup.path != "/"
        {
            facts.push(("on", format!("cgroup {}", node.entries[0].cgroup.path)));
        }
        facts.extend(self.objects(node).map(|objects| ("on", objects)));
        for (rank, site) in sites.iter().enumerate().take(2) {
            let label = self.site(site.of);
            if !label.is_empty() && (rank == 0 || site.time >= whole / 5) {
                facts.push(("in", qualified(label, site.time, whole)));
            }
        }
        let site = &sites[0].of.class.site;
        let own = site.application.as_ref().filter(|own| !site.frames.contains(own));
        facts.extend(own.map(|own| ("from", symbol_label(own, self.options.lines).into_owned())));
        facts.extend(rivals(node).map(|rivals| ("lost to", rivals)));
        let busy = self.graph.busy_wakers(node, at);
        facts.extend(self.holder(node, busy.as_ref()));
        facts.extend(busy.iter().flat_map(|busy| self.busy_facts(busy, class.reason)));
        if let Some(decided_by) = class.decided_by().filter(|_| self.options.explain) {
            facts.push(("decided", format!("{}: {decided_by}", class.verdict.name())));
        }
        let running = busy.and_then(|busy| Some(&*busy.running?.hot_path()?.entry.stack));
        let (headline, stack) = (self.headline(node), Some(&*sites[0].of.stack));
        Paragraph { headline, facts, stack, running }
    }

    pub(super) fn headline(self, node: &Node) -> String {
        let (who, class) = (self.who(node), node.class());
        let time = format!("{}{}", about(&node.stats), duration(node.stats.time));
        let mut reasons = vec![class.reason.name()];
        let other = node.entries.iter().find(|entry| entry.class.reason != class.reason);
        reasons.extend(other.map(|entry| entry.class.reason.name()));
        if class.verdict != Verdict::Stall {
            reasons.push(class.verdict.name());
        }
        match (class.reason, &class.what) {
            (Reason::Sleep, None) => format!("{who} slept {time} [{}]", reasons.join(", ")),
            _ => format!("{who} waited {time} for {} [{}]", self.awaited(node), reasons.join(", ")),
        }
    }

    /// What completes "waited for".
    pub(super) fn awaited<'n>(self, node: &Node<'n>) -> &'n str {
        let first = node.entries[0];
        match self.graph.limit_of(node) {
            Some(_) if first.is_blocked() => "pages that a memory limit had pushed out",
            _ if first.is_event_loop() && !self.graph.awaited_by(first).is_empty() => {
                "servers' replies"
            }
            _ => first.class.phrase(),
        }
    }

    fn site(self, entry: &Entry) -> String {
        site_label(&entry.class.site, &entry.stack, self.options.lines)
    }

    fn objects(self, node: &Node) -> Option<String> {
        let (whole, objects) = (node.stats.time, node.objects());
        if node.entries[0].is_event_loop() || node.entries[0].awaits_a_relayed_reply() {
            let peers = self.graph.peers_of(node);
            let all = total(peers.iter().map(|peer| peer.time));
            let at_once = self.graph.evidence.mean(all);
            let leaders = (!peers.is_empty()).then(|| leaders(&peers, all, endpoint_label))?;
            return Some(format!("{leaders}, {at_once:.1} replies owed at a time"));
        }
        // A futex of each thread's own, as in a JVM or PostgreSQL, identifies nothing.
        let is_telling = |on: &Share<Object>| {
            !matches!(on.of, Object::Futex { .. }) || (on.time > whole / 2 && !is_implied(node))
        };
        let label = |on: &Object| object_label(on, self.options.addresses);
        objects.first().is_some_and(is_telling).then(|| leaders(&objects, whole, label))
    }

    fn holder(self, node: &Node, busy: Option<&Busy>) -> Option<(&'static str, String)> {
        if let Some(owner) = node.owners().first().filter(|owner| owner.time > node.stats.time / 2)
        {
            let mut entries = self.graph.nodes.iter().flat_map(|node| &node.entries);
            let holder = entries.find(|entry| entry.thread.tid == owner.of);
            let unseen = || format!("thread {}, which never waited or has exited", owner.of);
            return Some(("held by", holder.map_or_else(unseen, |entry| who(&[&entry.thread]))));
        }
        if (node.attributed < node.stats.time / 2 || node.class().reason == Reason::Sleep)
            && let Some(held) = self.held_file(node)
        {
            return Some(("held", held));
        }
        let waker = node.wakers().into_iter().next().filter(|_| !is_implied(node))?;
        let running = busy.and_then(|busy| busy.running.as_ref());
        let hog = running.filter(|_| node.class().reason == Reason::Gil).and_then(|running| {
            // Threads that share the GIL evenly have no one holder.
            running.threads().into_iter().next().filter(|it| it.time > running.stats.time / 2)
        });
        Some(match hog {
            Some(hog) => ("held by", pool_of(&[hog.of])),
            None => {
                let label = waker_label(&waker.of, self.options.lines);
                ("woken by", qualified(label, waker.time, node.attributed))
            }
        })
    }

    /// `/var/lib/app.db by backup/812`.
    pub(super) fn held_file(self, node: &Node) -> Option<String> {
        let holders = self.graph.file_lock_holders(node.entries[0]);
        let (first, others) = holders.split_first()?;
        let by = if node.class().reason == Reason::Pipe { ", read by" } else { " by" };
        let mut text = format!("{}{by} {}/{}", endpoint_label(&first.at), first.process, first.pid);
        if !others.is_empty() {
            text += &format!(" and {}", counted(others.len() as u64, "other"));
        }
        Some(text)
    }

    fn busy_facts(self, busy: &Busy, reason: Reason) -> Facts {
        let mut facts = Vec::new();
        // Only the last moments of a wait for the GIL have a waker.
        if reason != Reason::Gil {
            let WakerTime { running, queueing, blocked, .. } = busy.time;
            let [running, queueing, blocked] =
                [running, queueing, blocked].map(|part| percent(part, busy.time.divided()));
            let division = format!("{running} running, {queueing} queueing and {blocked} waiting");
            facts.push(("", format!("which spent that time {division}")));
        }
        facts.extend(
            busy.running.as_ref().and_then(|it| self.hot_path(it)).map(|path| ("runs in", path)),
        );
        facts
    }

    /// Where running time is spent, from the inside out.
    fn hot_path(self, node: &Node) -> Option<String> {
        let hot = node.hot_path()?;
        let label = self.hot_functions(&hot, hot.functions.len().min(hot.own + 1), 4).join(" ← ");
        let label = if label.is_empty() { self.site(hot.entry) } else { label };
        let few = Some(node.stats.samples).filter(|&samples| samples < 20);
        let few = few.map(|samples| format!(", by only {}", counted(samples, "sample")));
        Some(qualified(label, hot.time, hot.sampled) + &few.unwrap_or_default())
    }
}

/// Who had the CPU.
pub fn rivals(node: &Node) -> Option<String> {
    let rivals = node.rivals();
    if rivals.is_empty() || node.class().reason == Reason::Throttled {
        return None;
    }
    let names = tally(rivals.iter().map(|by| (pool(&by.of.comm), by.of, by.time)));
    let label = |rival: &&Thread| {
        let alike = rivals.iter().filter(|by| pool(&by.of.comm) == pool(&rival.comm));
        pool_of(&alike.map(|by| by.of).collect::<Vec<_>>())
    };
    Some(leaders(&names, total(rivals.iter().map(|rival| rival.time)), label))
}

/// That a timer ends a sleep and the disk a read is not worth a line.
fn is_implied(node: &Node) -> bool {
    matches!(node.class().reason, Reason::Disk | Reason::Pagefault | Reason::Sleep)
}
