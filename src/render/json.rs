//! The JSON report. docs/reports.md describes it.

use super::diff::{Changes, changes};
use super::story::{Lead, cause_label, lead, story};
use super::{Options, summary, units};
use crate::analysis::{
    Busy, By, Deadlock, Demand, Entry, Finding, Graph, Node, Profile, Reason, Root, Row, Site,
    Stall, Stats, Step, View, WakerGroup, endpoint_label, findings, interrupt_label, object_label,
    rows, shown_frames, symbol_label, tally,
};
use crate::model::{Limit, Resource, Stack, Thread, Turn};
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::io::{self, Write};
use std::time::Duration;

/// Raised when a field goes or changes its meaning, not when one is added.
const VERSION: u32 = 1;
/// How many threads, objects, wakers and rivals a finding lists.
const LISTED: usize = 20;

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    verdict: Lead,
    recording: Value,
    notes: Vec<String>,
    view: View,
    totals: Value,
    clients: Vec<Value>,
    findings: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Changes>,
    by: By,
    rows: Rows<'a>,
}

/// Becomes JSON a row at a time, since rows by stack can be many.
struct Rows<'a>(&'a [Row<'a>], By, &'a Options);

impl Serialize for Rows<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|each| row(each, self.1, self.2)))
    }
}

/// Writes one object.
pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let (by, totals, graph) =
        (options.by.unwrap_or(By::Stack), profile.totals(), Graph::new(profile));
    let rows = rows(profile, by, options.lines, options.addresses);
    let findings = findings(profile, &graph);
    let report = Report {
        version: VERSION,
        verdict: lead(profile, &graph, &findings, options),
        recording: recording(profile),
        notes: summary::caveats(profile),
        view: profile.view,
        totals: json!({
            "seconds": totals.time.as_secs_f64(),
            "count": totals.count,
            "stall_seconds": totals.stall.as_secs_f64(),
            "unclear_seconds": totals.unclear.as_secs_f64(),
            "idle_seconds": totals.idle.as_secs_f64(),
            "running_seconds": totals.running.as_secs_f64(),
            "estimated_seconds": totals.estimated.as_secs_f64(),
        }),
        clients: graph.demands.iter().map(|demand| clients(&graph, demand)).collect(),
        findings: findings.iter().map(|it| finding(&graph, it, options)).collect(),
        changes: changes(profile),
        by,
        rows: Rows(&rows, by, options),
    };
    serde_json::to_writer_pretty(&mut *out, &report)?;
    writeln!(out)
}

fn recording(profile: &Profile) -> Value {
    let (recording, endings) = (&profile.recording, profile.endings());
    let (header, health) = (recording.header.as_ref(), &recording.health);
    json!({
        "hostname": header.map(|header| &header.hostname),
        "kernel": header.map(|header| &header.kernel_release),
        "start": units::rfc3339(recording.start),
        "end": units::rfc3339(recording.end),
        "seconds": recording.length.as_secs_f64(),
        "unfinished": recording.unfinished,
        "summarized": recording.summarized,
        "sampled": profile.entries.iter().any(|entry| entry.stats.sampled),
        "truncated_seconds": endings.truncated.as_secs_f64(),
        "lost_seconds": endings.lost.as_secs_f64(),
        "unsampled_seconds": endings.unsampled.as_secs_f64(),
        "unattributed_seconds": health.unattributed.as_secs_f64(),
        "untracked_threads": health.untracked_threads,
        "lost_records": health.lost_records,
        "skipped_hooks": health.skipped_hooks,
        "anomalies": health.anomalies,
        "captured_waits": health.captured,
        "captured_wakers": health.captured_wakers,
        "looks": profile.evidence.looks,
        "goroutine_spacing_seconds": profile.goroutines.spacing().map(|it| it.as_secs_f64()),
    })
}

fn row(row: &Row, by: By, options: &Options) -> Map<String, Value> {
    let seconds = |(reason, time): (Reason, Duration)| (reason.name(), time.as_secs_f64());
    let mut fields = stats(&row.stats);
    let reasons = row.top_reasons().into_iter().map(seconds).collect();
    put(&mut fields, [("key", json!(row.key)), ("reasons", reasons)]);
    let verdicts = [
        ("stall_seconds", row.totals.stall),
        ("unclear_seconds", row.totals.unclear),
        ("idle_seconds", row.totals.idle),
        ("running_seconds", row.totals.running),
    ];
    put(&mut fields, verdicts.map(|(name, time)| (name, json!(time.as_secs_f64()))));
    if let Some(thread) = row.thread {
        put(&mut fields, [("pid", json!(thread.pid)), ("process", json!(thread.process))]);
        if matches!(by, By::Thread | By::Waker) {
            put(&mut fields, [("tid", json!(thread.tid)), ("comm", json!(thread.comm))]);
        }
    }
    if by == By::Object && row.entries[0].turn() != Turn::Unknown {
        let turns = tally(row.entries.iter().map(|it| (it.turn(), it.turn(), it.stats.time)));
        put(&mut fields, [("turn", json!(turns[0].of))]);
    }
    if by == By::Stack {
        let first = row.entries.iter().find(|entry| entry.is_first_part());
        put(&mut fields, place(first.unwrap_or(&row.entries[0]), options));
    }
    let longest = row.entries.iter().find(|entry| entry.stats.longest == row.stats.longest);
    if let Some(waker) = longest.and_then(|entry| entry.waker.as_ref()) {
        put(&mut fields, [("longest_waker", json!(crate::analysis::waker_label(waker)))]);
    }
    fields
}

fn stats(stats: &Stats) -> Map<String, Value> {
    let seconds = |time: Option<Duration>| json!(time.map(|time| time.as_secs_f64()));
    let placed = stats.longest.filter(|wait| !wait.estimated);
    let mut fields = Map::new();
    put(
        &mut fields,
        [
            ("seconds", json!(stats.time.as_secs_f64())),
            ("estimated_seconds", json!(stats.estimated.as_secs_f64())),
            ("count", json!(stats.count)),
            ("wakeups", json!(stats.wakeups)),
            ("samples", json!(stats.samples)),
            ("p50_seconds", seconds(stats.quantile(0.5))),
            ("p99_seconds", seconds(stats.quantile(0.99))),
            ("longest_seconds", seconds(stats.longest.map(|wait| wait.length))),
            ("longest_end", json!(placed.map(|wait| units::rfc3339(wait.end)))),
        ],
    );
    fields
}

fn place(entry: &Entry, options: &Options) -> [(&'static str, Value); 6] {
    [
        ("matched", json!(entry.class.frame)),
        ("reason", json!(entry.class.reason)),
        ("verdict", json!(entry.class.verdict)),
        ("decided_by", json!(entry.class.decided_by())),
        ("site", site(&entry.class.site, options)),
        ("stack", stack(&entry.stack, options)),
    ]
}

fn finding<'a>(graph: &Graph<'a>, finding: &Finding<'a>, options: &Options) -> Value {
    let mut fields = match finding {
        Finding::Deadlock(cycle) => deadlock(cycle, options),
        Finding::Stall(found) => stall(graph, found, options),
    };
    let paragraphs = story(graph, finding, options).paragraphs;
    let headlines: Vec<_> = paragraphs.into_iter().map(|paragraph| paragraph.headline).collect();
    put(&mut fields, [("summary", json!(headlines.join("; ")))]);
    fields.into()
}

fn stall<'a>(graph: &Graph<'a>, stall: &Stall<'a>, options: &Options) -> Map<String, Value> {
    let (head, chain) = (&stall.root().chain[0], &stall.root().chain[1..]);
    // `causes` has only waits. Code that runs is in `busy_wakers` and `roots`.
    let causes =
        chain.iter().filter(|step| step.part.class().reason != Reason::Running).map(|step| {
            let mut fields = node(graph, step, options);
            put(&mut fields, [("explains", json!(step.share)), ("found_by", json!(step.basis))]);
            fields
        });
    let roots = stall.causes.roots.iter().take(LISTED).map(|it| root(graph, it, options));
    let mut fields = node(graph, head, options);
    put(
        &mut fields,
        [
            ("kind", json!("stall")),
            ("causes", causes.collect()),
            ("clients", json!(stall.clients.map(|demand| clients(graph, demand)))),
            ("roots", roots.collect()),
            ("unexplained", json!(stall.causes.unexplained)),
        ],
    );
    fields
}

fn clients(graph: &Graph, demand: &Demand) -> Value {
    json!({
        "service": endpoint_label(&demand.service),
        "waiting": demand.mean(demand.all()),
        "queued": demand.mean(demand.queued),
        "during_seconds": demand.span.as_secs_f64(),
        "longest_seconds": demand.all().oldest.as_secs_f64(),
        "full_pool": graph.full_pool(demand),
        "explained": demand.is_explained(),
    })
}

fn root<'a>(graph: &Graph<'a>, root: &Root<'a>, options: &Options) -> Value {
    let node = &root.last().part;
    let entry = node.hot_path().filter(|_| node.class().reason == Reason::Running);
    let entry = entry.map_or_else(|| node.sites()[0].of, |hot| hot.entry);
    json!({
        "share": root.share,
        "summary": cause_label(graph, root, options),
        "reason": entry.class.reason,
        "dead_end": root.is_dead_end,
        "guessed": root.is_guessed(),
        "threads": node.threads().iter().take(LISTED).map(|it| thread(it.of)).collect::<Value>(),
        "stack": stack(&entry.stack, options),
        "peers": graph.peers_of(node).iter().take(LISTED).map(|it| endpoint_label(&it.of)).collect::<Value>(),
        "limit": root.limit.map(limit),
    })
}

fn limit(Limit { cgroup, on, .. }: &Limit) -> Value {
    match *on {
        Resource::Cpu { quota, period } => json!({
            "cgroup": cgroup,
            "quota_seconds": quota.as_secs_f64(),
            "period_seconds": period.as_secs_f64(),
        }),
        Resource::Memory { bytes, .. } => json!({ "cgroup": cgroup, "memory_bytes": bytes }),
    }
}

fn node<'a>(graph: &Graph<'a>, step: &Step<'a>, options: &Options) -> Map<String, Value> {
    let node = &step.part;
    let timed = |(mut value, time): (Value, Duration)| {
        value["seconds"] = json!(time.as_secs_f64());
        value
    };
    let list = |items: &mut dyn Iterator<Item = _>| items.take(LISTED).map(timed).collect();
    let object = |on: &_| json!({ "key": object_label(on, options.addresses) });
    let threads = node.threads();
    let mut fields = stats(&node.stats);
    put(&mut fields, place(node.sites()[0].of, options));
    put(
        &mut fields,
        [
            ("what", json!(node.class().phrase())),
            ("cgroup", json!(node.entries[0].cgroup.path)),
            ("thread_count", json!(threads.len())),
            ("threads", list(&mut threads.iter().map(|it| (thread(it.of), it.time)))),
            ("objects", list(&mut node.objects().iter().map(|it| (object(&it.of), it.time)))),
            ("rivals", list(&mut node.rivals().iter().map(|it| (thread(it.of), it.time)))),
            ("wakers", list(&mut node.wakers().iter().map(|it| (waker(&it.of, options), it.time)))),
        ],
    );
    if node.is_goroutines() {
        let growth = node
            .growth()
            .map(|it| json!({ "from": it.from, "to": it.to, "per_second": it.per_second() }));
        let mean = crate::analysis::ratio(node.stats.time, graph.length);
        put(&mut fields, [("goroutines", json!({ "mean": mean, "growth": growth }))]);
    }
    if let Some(Busy { time, running }) = graph.busy_wakers(node, step.node) {
        let sites = running.as_ref().map(Node::sampled_sites).unwrap_or_default();
        let place = |at: &Entry| json!({ "site": site(&at.class.site, options), "stack": stack(&at.stack, options) });
        let busy = json!({
            "running_seconds": time.running.as_secs_f64(),
            "queueing_seconds": time.queueing.as_secs_f64(),
            "waiting_seconds": time.blocked.as_secs_f64(),
            "sites": list(&mut sites.iter().map(|it| (place(it.of), it.time))),
        });
        put(&mut fields, [("busy_wakers", busy)]);
    }
    fields
}

fn deadlock(cycle: &Deadlock, options: &Options) -> Map<String, Value> {
    let mut total = Stats::default();
    cycle.waits.iter().for_each(|entry| total.merge(&entry.stats));
    let members =
        cycle.waits.iter().zip(cycle.waits.iter().cycle().skip(1)).map(|(entry, next)| {
            let mut member = thread(&entry.thread);
            member["object"] =
                json!(entry.object.as_ref().map(|on| object_label(on, options.addresses)));
            member["held_by"] = json!(next.thread.tid);
            member["stack"] = stack(&entry.stack, options);
            member
        });
    let mut fields = stats(&total);
    let (kind, reason) = (json!("deadlock"), json!(Reason::Lock));
    put(&mut fields, [("kind", kind), ("reason", reason), ("threads", members.collect())]);
    fields
}

fn waker(group: &WakerGroup, options: &Options) -> Value {
    match group {
        WakerGroup::Interrupt(source) => json!({ "kind": interrupt_label(*source) }),
        WakerGroup::Threads { threads, site: at, stack: frames } => json!({
            "kind": "thread",
            "threads": threads.iter().take(LISTED).map(|it| thread(it)).collect::<Value>(),
            "site": site(at, options),
            "stack": stack(frames, options),
        }),
    }
}

fn thread(thread: &Thread) -> Value {
    json!(thread)
}

fn site(site: &Site, options: &Options) -> Value {
    site.frames.iter().map(|symbol| symbol_label(symbol, options.lines)).collect()
}

fn stack(stack: &Stack, options: &Options) -> Value {
    shown_frames(stack, options.lines).into_iter().map(|frame| frame.name).collect()
}

fn put<const N: usize>(fields: &mut Map<String, Value>, more: [(&str, Value); N]) {
    fields.extend(more.map(|(name, value)| (name.to_owned(), value)));
}
