//! Findings in words, the same in every format.
//!
//! They hold names from profiled processes, which a format escapes.

mod cause;
mod doubts;
mod goroutines;
mod incident;
mod lead;
mod link;
mod words;

pub use cause::cause_label;
pub use incident::{of_deadlock, of_stall, of_unexplained};
pub use lead::{Lead, Status, lead};
pub use words::{about, lengths, longest_length, pool_of, site_label, waker_label};

use super::Options;
use super::units::duration;
use crate::analysis::{Deadlock, Finding, Graph, Node, Reason, Stall, object_label, thread_label};
use crate::model::{Stack, Thread};
use words::{rounded, who};

/// A finding: its own paragraph, then one for each link in its chain of causes or its cycle.
pub struct Story<'a> {
    pub paragraphs: Vec<Paragraph<'a>>,
}

/// A sentence, and the facts that go with it.
#[derive(Default)]
pub struct Paragraph<'a> {
    pub headline: String,
    /// Such as `("on", "/var/lib/redis/appendonly.aof")`.
    pub facts: Vec<(&'static str, String)>,
    /// The stack with the most time.
    pub stack: Option<&'a Stack>,
    /// If the wakers were busy, the stack at which they ran most.
    pub running: Option<&'a Stack>,
}

/// What all words are chosen by.
#[derive(Clone, Copy)]
struct Teller<'a, 'g> {
    graph: &'g Graph<'a>,
    options: &'g Options,
}

/// Puts a finding into words.
pub fn story<'a>(graph: &Graph<'a>, finding: &Finding<'a>, options: &Options) -> Story<'a> {
    match finding {
        Finding::Deadlock(deadlock) => deadlock_story(deadlock, options),
        Finding::Stall(stall) => Teller { graph, options }.story(stall),
    }
}

impl<'a> Teller<'a, '_> {
    fn story(self, stall: &Stall<'a>) -> Story<'a> {
        let (root, mut paragraphs) = (stall.root(), Vec::<Paragraph>::new());
        for (at, step) in root.chain.iter().enumerate() {
            let is_last = at + 1 == root.chain.len();
            // A busy waker of one program is told with those that it kept waiting.
            let is_told = |before: &Paragraph| before.running.is_some() && stall.clients.is_none();
            if step.part.class().reason == Reason::Running && paragraphs.last().is_some_and(is_told)
            {
                break;
            }
            let is_last_told = is_last
                || stall.clients.is_none()
                    && root.chain[at + 1].part.class().reason == Reason::Running;
            let mut next = self.link(step, is_last_told);
            if at > 0 {
                let because = if step.basis.is_guess() { "probably because" } else { "because" };
                next.headline =
                    format!("{because} {} (explains ~{})", next.headline, rounded(step.share));
            }
            if at > 0 && (self.options.explain || step.basis.is_inferred()) {
                next.facts.push(("found", link::basis(step).to_owned()));
            }
            paragraphs.push(next);
        }
        let shares = self.shares(stall);
        let first = &mut paragraphs[0].facts;
        first.splice(..0, stall.clients.map(|demand| ("for", self.clients(demand))));
        first.extend(
            shares
                .into_iter()
                .enumerate()
                .map(|(at, share)| (if at == 0 { "shares" } else { "" }, share)),
        );
        Story { paragraphs }
    }

    /// The largest roots and the rest, unless one has nearly all.
    fn shares(self, stall: &Stall<'a>) -> Vec<String> {
        let causes = &stall.causes;
        let known = || causes.roots.iter().filter(|root| !root.is_dead_end);
        let most = if self.options.explain { usize::MAX } else { 3 };
        let least = if self.options.explain { 0.0 } else { 0.05 };
        let shown: Vec<_> = known().take_while(|root| root.share >= least).take(most).collect();
        if !self.options.explain && (stall.root().share >= 0.95 || shown.is_empty()) {
            return Vec::new();
        }
        let line = |share: f64, label: &str| format!("{:3.0}% {label}", share * 100.0);
        let mut lines: Vec<_> = shown.iter().map(|it| line(it.share, &self.cause(it))).collect();
        let smaller: f64 = known().skip(shown.len()).map(|root| root.share).sum();
        let rest = [(smaller, "smaller causes"), (causes.unexplained, "unexplained")];
        let rest =
            rest.into_iter().filter(|it| it.0 >= 0.005).map(|(share, label)| line(share, label));
        lines.extend(rest);
        lines
    }

    /// Names a node's threads, and their process by its title if the reader may see that.
    fn who(self, node: &Node) -> String {
        if node.is_goroutines() {
            return self.goroutines(node);
        }
        let threads = node.regulars();
        let title = |thread: &&Thread| self.graph.evidence.title_of(thread.pid);
        let own = threads.first().and_then(title).filter(|_| self.options.addresses);
        match own.filter(|&own| threads.iter().all(|thread| title(thread) == Some(own))) {
            Some(title) => format!("{} “{title}”", who(&threads)),
            None => who(&threads),
        }
    }
}

fn deadlock_story<'a>(deadlock: &Deadlock<'a>, options: &Options) -> Story<'a> {
    let threads: Vec<_> = deadlock.waits.iter().map(|entry| &*entry.thread).collect();
    let moments = deadlock.waits.iter().filter_map(|entry| entry.stats.longest);
    let lasted = duration(moments.map(|moment| moment.length).min().unwrap_or_default());
    let what = if threads.len() == 1 { "a mutex that it holds" } else { "each other's mutexes" };
    let headline = format!("deadlock: {} waited {lasted} or more for {what}", who(&threads));
    let mut paragraphs = vec![Paragraph { headline, ..Paragraph::default() }];
    for (entry, holder) in deadlock.waits.iter().zip(threads.iter().cycle().skip(1)) {
        let lock = entry.object.as_ref().map(|lock| object_label(lock, options.addresses));
        let (waiter, holder) = (thread_label(&entry.thread), thread_label(holder));
        paragraphs.push(Paragraph {
            headline: format!("{waiter} waits for {}, held by {holder}", lock.unwrap_or_default()),
            stack: Some(&entry.stack),
            ..Paragraph::default()
        });
    }
    Story { paragraphs }
}
