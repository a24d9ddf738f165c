//! What the page's script is given. `page/data.js` declares the same shapes.

use super::graph::{Drawn, drawn};
use super::part::parts_of;
use super::{History, Served};
use crate::analysis::{
    By, Entry, Finding, FrameKind, Graph, Profile, Reason, View, findings, object_label,
    shown_frames, thread_label, waker_label,
};
use crate::model::{Stack, Waker};
use crate::render::diff::{Changes, changes};
use crate::render::palette::Colour;
use crate::render::story::{Lead, lead, story};
use crate::render::timeline::{Lane, lanes, nanos, nanos_since};
use crate::render::tree::CallTree;
use crate::render::{Options, summary, units};
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};
use std::borrow::Cow;
use std::time::SystemTime;

/// How many findings the page tells.
const MAX_FINDINGS: usize = 50;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Page<'a> {
    origin: String,
    lead: Lead,
    notes: Vec<String>,
    changes: Option<Changes>,
    /// Milliseconds since 1970. Other times are nanoseconds from this one.
    start: f64,
    length: u64,
    /// The writer's offset from UTC in seconds, so that times agree with those in the findings.
    zone: i32,
    threshold: Option<u64>,
    left_off_timeline: u64,
    show_idle: bool,
    view: View,
    by: Option<By>,
    reasons: Vec<(&'static str, String)>,
    findings: Vec<Value>,
    untold_findings: usize,
    graph: Drawn,
    served: Option<&'a Served>,
    history: Option<&'a History>,
    threads: Vec<ThreadRow>,
    texts: Vec<String>,
    /// Each frame's name, and whether it is the kernel's.
    frames: Vec<(Cow<'a, str>, bool)>,
    /// A stack is the index of its innermost node.
    tree: Vec<(u32, u32)>,
}

#[derive(Serialize)]
struct ThreadRow {
    name: String,
    process: String,
    pid: u32,
    tid: u32,
    /// It stands for a kind of goroutine.
    goroutines: bool,
    entries: Vec<EntryRow>,
    /// Entry, start, wake-up, end, whole length, CPU, and whether it had not ended.
    waits: Vec<(usize, u64, u64, u64, u64, u32, bool)>,
}

/// Arrays, since a page can hold several hundred thousand.
#[derive(Serialize)]
struct EntryRow(Sum, Labels, Option<WokenBy>);
/// Time, count, reason, verdict, graph node, waits of known length, and whether it is blocked time.
type Sum = (u64, u64, u8, u8, usize, u64, bool);
/// Stack, then as indices into `texts`: comm, cgroup, what was waited for, object, rival, and the
/// key of `--by`.
type Labels = (u32, u32, u32, u32, Option<u32>, Option<u32>, Option<u32>);
/// Name, stack, and the stack of what it waited for meanwhile.
type WokenBy = (u32, Option<u32>, Option<u32>);

/// Numbers stacks and texts.
struct Tables<'a, 'o> {
    options: &'o Options,
    tree: CallTree<'a>,
    stacks: FxHashMap<*const Stack, u32>,
    texts: FxHashMap<String, u32>,
    nodes: FxHashMap<*const Entry, usize>,
}

impl<'a> Page<'a> {
    pub fn new(profile: &'a Profile, served: Option<&'a Served>, options: &Options) -> Self {
        let (recording, graph) = (&profile.recording, Graph::new(profile));
        let mut nodes = FxHashMap::default();
        for (at, node) in graph.nodes.iter().enumerate() {
            nodes.extend(node.entries.iter().map(|&entry| (std::ptr::from_ref(entry), at)));
        }
        let (stacks, texts) = Default::default();
        let mut tables = Tables { options, tree: CallTree::new(), stacks, texts, nodes };
        let found = findings(profile, &graph);
        let told = found.iter().take(MAX_FINDINGS).map(|it| tables.finding(&graph, it)).collect();
        let threads = lanes(profile, profile.passing())
            .iter()
            .map(|it| tables.thread(it, recording.start))
            .collect();

        let mut lead = lead(profile, &graph, &found, options);
        if let Some(served) = served {
            lead = served.revise(lead, profile);
        }
        let mut texts: Vec<_> = tables.texts.into_iter().collect();
        texts.sort_unstable_by_key(|&(_, id)| id);
        let frames = tables.tree.frames.into_iter();
        Self {
            origin: summary::origin(recording),
            lead,
            notes: summary::caveats(profile),
            changes: changes(profile),
            start: nanos_since(SystemTime::UNIX_EPOCH, recording.start) as f64 / 1e6,
            length: nanos_since(recording.start, recording.end),
            zone: units::utc_offset(recording.start),
            threshold: recording.header.as_ref().map(|header| nanos(header.threshold)),
            left_off_timeline: recording.left_off_timeline,
            show_idle: options.idle,
            view: profile.view,
            by: options.by.filter(|&by| by != By::Stack),
            reasons: Reason::ALL.map(|it| (it.name(), Colour::of(it).to_string())).into(),
            findings: told,
            untold_findings: found.len().saturating_sub(MAX_FINDINGS),
            graph: drawn(&graph, &found, options),
            served,
            history: served.and_then(|served| served.history.as_ref()),
            threads,
            texts: texts.into_iter().map(|(text, _)| text).collect(),
            frames: frames.map(|frame| (frame.name, frame.kind == FrameKind::Kernel)).collect(),
            tree: tables.tree.nodes,
        }
    }
}

impl<'a> Tables<'a, '_> {
    fn stack(&mut self, stack: &'a Stack) -> u32 {
        *self.stacks.entry(stack).or_insert_with(|| {
            self.tree.descend(CallTree::ROOT, shown_frames(stack, self.options.lines))
        })
    }

    fn text(&mut self, text: &str) -> u32 {
        if let Some(&id) = self.texts.get(text) {
            return id;
        }
        let id = self.texts.len() as u32;
        self.texts.insert(text.to_owned(), id);
        id
    }

    fn node(&self, entry: &Entry) -> usize {
        self.nodes[&std::ptr::from_ref(entry)]
    }

    fn finding(&mut self, graph: &Graph<'a>, finding: &Finding<'a>) -> Value {
        let parts = parts_of(graph, finding, |entry| self.node(entry));
        let paragraphs = story(graph, finding, self.options).paragraphs.into_iter().zip(parts);
        let paragraphs = paragraphs.map(|(paragraph, parts)| {
            json!({
                "headline": paragraph.headline,
                "facts": paragraph.facts,
                "stack": paragraph.stack.map(|stack| self.stack(stack)),
                "reason": graph.nodes[parts[0].node].class().reason as u8,
                "parts": parts,
            })
        });
        paragraphs.collect()
    }

    fn thread(&mut self, lane: &Lane<'a>, origin: SystemTime) -> ThreadRow {
        let entries = &lane.row.entries;
        let index: FxHashMap<_, _> = entries
            .iter()
            .enumerate()
            .map(|(at, &entry)| (std::ptr::from_ref(entry), at))
            .collect();
        let waits = lane.spans.iter().map(|span| {
            let (entry, moment) = (index[&std::ptr::from_ref(span.entry)], span.moment);
            let [start, woken, end] =
                [span.start, span.woken(), moment.end].map(|time| nanos_since(origin, time));
            (entry, start, woken, end, nanos(moment.length), moment.cpu, moment.open)
        });
        ThreadRow {
            name: lane.row.key.clone(),
            process: By::Process.key(entries[0], false, false),
            pid: entries[0].thread.pid.0,
            tid: entries[0].thread.tid.0,
            goroutines: entries[0].is_goroutines(),
            waits: waits.collect(),
            entries: entries.iter().map(|entry| self.entry(entry)).collect(),
        }
    }

    fn entry(&mut self, entry: &'a Entry) -> EntryRow {
        let (class, stats) = (&entry.class, &entry.stats);
        let (reason, verdict) = (class.reason as u8, class.verdict as u8);
        let place = (
            self.stack(&entry.stack),
            self.text(&entry.thread.comm),
            self.text(&entry.cgroup.path),
            self.text(class.phrase()),
            entry.object.as_ref().map(|on| self.text(&object_label(on, self.options.addresses))),
            entry.rival().map(|rival| self.text(&thread_label(rival))),
            self.options.heading(entry).map(|key| self.text(&key)),
        );
        let woken_by = entry.waker.as_ref().map(|waker| {
            let name = self.text(&waker_label(waker));
            let Waker::Thread(waker) = waker else { return (name, None, None) };
            let meanwhile = waker.meanwhile.as_ref().map(|own| self.stack(&own.stack));
            (name, Some(self.stack(&waker.stack)), meanwhile)
        });
        let (time, node) = (nanos(stats.time), self.node(entry));
        let sum = (time, stats.count, reason, verdict, node, stats.timed(), entry.is_blocked());
        EntryRow(sum, place, woken_by)
    }
}
