//! A root cause in a few words.

use super::words::{NAME_WIDTH, leaders, pool_of};
use super::{Teller, link};
use crate::analysis::{
    Graph, HotPath, Node, Reason, Root, Share, WakerGroup, endpoint_label, object_label,
    symbol_label, total,
};
use crate::model::{Limit, Object, Resource, Stack, Turn};
use crate::render::Options;
use crate::render::style::clip;
use crate::render::units::{count, duration};
use std::path::Path;

/// What completes "goes back to".
pub fn cause_label<'a>(graph: &Graph<'a>, root: &Root<'a>, options: &Options) -> String {
    Teller { graph, options }.cause(root)
}

impl<'a> Teller<'a, '_> {
    pub(super) fn cause(self, root: &Root<'a>) -> String {
        let node = &root.last().part;
        let (who, class) = (self.who(node), node.class());
        if let Some(limit) = root.limit {
            return self.limit(limit, false);
        }
        if class.reason == Reason::Running {
            let hot = node.hot_path().map(|hot| self.work(&hot)).unwrap_or_default();
            let hot: Vec<_> = hot.iter().map(|function| format!("`{function}`")).collect();
            return format!("{who} running {}", hot.join(" under ")).trim_end().to_owned();
        }
        if class.reason.is_cpu() {
            let rivals = link::rivals(node).map(|rivals| format!(", lost to {rivals}"));
            return format!("{who} waiting for {}{}", class.phrase(), rivals.unwrap_or_default());
        }
        if class.reason == Reason::Stopped && class.what.is_none() {
            return match node.wakers().first().map(|it| &it.of) {
                Some(WakerGroup::Threads { threads, .. }) => {
                    format!("{who} being stopped, and let go on by {}", pool_of(threads))
                }
                _ => format!("{who} being stopped by a signal or a debugger"),
            };
        }
        let subject = self.own_frame(node).map_or(who.clone(), |own| format!("{own} in {who}"));
        let unknown = match root.is_dead_end {
            true if node.is_goroutines() && node.class().reason != Reason::Lock => {
                ", with no goroutine seen at work on it"
            }
            true => ", whose holder is not known",
            false => "",
        };
        format!("{subject} {}{unknown}", self.doing(node))
    }

    /// `` `save` waiting for a mutex ``.
    pub(super) fn waiting_in_brief(self, node: &Node) -> String {
        let program = node.entries[0].thread.process.trim();
        let subject = self.own_frame(node).map(|own| format!("{own} in {program}"));
        format!("{} {}", subject.unwrap_or_else(|| self.who(node)), self.doing(node))
    }

    fn own_frame(self, node: &Node) -> Option<String> {
        let own = node.sites()[0].of.class.site.application.as_ref()?;
        Some(format!("`{}`", clip(&symbol_label(own, self.options.lines), NAME_WIDTH)))
    }

    fn doing(self, node: &Node) -> String {
        let (class, held) = (node.class(), self.held_file(node));
        let is_timer =
            class.reason == Reason::Poll && node.entries[0].object.is_none() && node.is_timed();
        match (class.reason, held) {
            (Reason::Sleep, Some(held)) => format!("sleeping while a lock is held on {held}"),
            (Reason::Pipe, Some(held)) => {
                format!("waiting for room in the full pipe {}", held)
            }
            (_, Some(held)) => format!("waiting for a lock that is held on {held}"),
            (reason, None) if class.what.is_none() && (reason == Reason::Sleep || is_timer) => {
                "sleeping".to_owned()
            }
            (Reason::Sleep, None) => format!("sleeping ({})", class.phrase()),
            _ => format!("waiting for {}", self.source(node)),
        }
    }

    /// What was waited for, and from where.
    fn source(self, node: &Node) -> String {
        let (what, objects, peers) =
            (self.awaited(node), node.objects(), self.graph.peers_of(node));
        if !peers.is_empty() && node.entries[0].turn() != Turn::Sending {
            let all = total(peers.iter().map(|peer| peer.time));
            return format!("a reply from {}", leaders(&peers, all, endpoint_label));
        }
        let label = |on: &Object| object_label(on, self.options.addresses);
        match objects.first() {
            Some(Share { of: Object::Socket(..), .. }) => {
                let peer = |on: &Object| label(on).replace("socket to ", "");
                let way = if node.entries[0].turn() == Turn::Sending { "to" } else { "from" };
                format!("{what} {way} {}", leaders(&objects, node.stats.time, peer))
            }
            Some(Share { of: on @ Object::File { .. }, time }) if *time > node.stats.time / 2 => {
                let is_unnamed =
                    node.class().reason == Reason::Other && node.class().what.is_none();
                if is_unnamed { label(on) } else { format!("{what} on {}", label(on)) }
            }
            _ => match node.wakers().first().filter(|it| it.time > node.stats.time / 2) {
                Some(Share { of: WakerGroup::Threads { threads, .. }, .. })
                    if !self.graph.is_recorded(threads[0])
                        && node.class().reason != Reason::Disk =>
                {
                    format!("{what}, ended by {} outside the recording", pool_of(threads))
                }
                _ => what.to_owned(),
            },
        }
    }

    /// The innermost of the first `depth` functions of a hot path.
    pub(super) fn hot_functions(self, hot: &HotPath, depth: usize, most: usize) -> Vec<String> {
        let mut names: Vec<_> = hot.functions[..depth].iter().rev().map(|&it| it.clone()).collect();
        names.dedup_by(|a, b| a.name == b.name);
        let lines = self.options.lines || hot.entry.stack.user.iter().any(|it| it.is_interpreted());
        let label = |symbol| clip(&symbol_label(symbol, lines), NAME_WIDTH);
        names.iter().take(most).map(label).collect()
    }

    /// The two innermost functions. They may be a mere step of some work, which is then best named
    /// by the one that has nearly all of the time, unless that is so far out that it runs everything.
    fn work(self, hot: &HotPath) -> Vec<String> {
        let mut names = self.hot_functions(hot, hot.own, 2);
        if (hot.own / 2 + 1..hot.own).contains(&hot.trunk) {
            let whole = self.hot_functions(hot, hot.trunk, 1).pop();
            names.extend(whole.filter(|whole| !names.contains(whole)));
        }
        names
    }

    pub(super) fn limit(self, limit: &Limit, in_full: bool) -> String {
        match limit.on {
            Resource::Cpu { quota, period } => {
                let cpus = crate::analysis::ratio(quota, period);
                let [quota, period] = [quota, period].map(|it| it.as_secs_f64() * 1e3);
                let digits = if cpus < 0.01 { 3 } else { 2 };
                format!(
                    "the CPU quota of cgroup {}: {quota} ms in {period} ms, or {cpus:.digits$} CPUs",
                    limit.cgroup
                )
            }
            Resource::Memory { bytes, span, refaults, .. } => {
                let mebibytes = count(bytes >> 20);
                let text = format!("the memory limit of cgroup {}: {mebibytes} MiB", limit.cgroup);
                let (refaults, span) = (count(refaults), duration(span));
                match in_full {
                    true => format!("{text}; {refaults} evicted pages were read again in {span}"),
                    false => format!("{text}, under which it thrashes"),
                }
            }
        }
    }

    /// How to get names for the innermost of a program's own frames, if it has none.
    pub(super) fn missing_names(self, node: &Node, stack: &Stack) -> Option<String> {
        let is_libc = |path: &Path| path.to_string_lossy().contains("/libc.");
        let mut modules =
            stack.user.iter().filter_map(|frame| Some((frame, &frame.mapping.as_ref()?.module)));
        let (frame, module) = modules.find(|(_, module)| !is_libc(&module.path))?;
        let is_scripted = stack.user.iter().any(|frame| frame.is_interpreted());
        if is_scripted || node.class().reason.is_cpu() {
            return None;
        }
        if stack.user.iter().any(|it| it.symbols.is_empty() && it.placeholder() == "[anon]") {
            return Some(
                "[anon] is JIT code, which a perf map would name: see docs/symbols.md".into(),
            );
        }
        let path = module.path.display();
        frame.symbols.is_empty().then(|| {
            format!(
                "{} has none: install what `find-dbgsym-packages {path}` or `dnf debuginfo-install` \
                 gives, or set DEBUGINFOD_URLS, and record again",
                module.file_name()
            )
        })
    }
}
