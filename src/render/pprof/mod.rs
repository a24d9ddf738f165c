//! pprof's gzipped protocol buffer: here in full, for `go tool pprof`, and in [`store`] within the
//! limits of Parca and Pyroscope.

mod proto;
pub mod store;
mod tables;

use super::Options;
use super::summary::caveats;
use crate::analysis::{Entry, Profile, View};
use crate::perfdata::nanos;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use std::io::{self, Write};
use tables::{Numbered, Tables};

pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::new(&profile.recording);
    let (events, kind) = match profile.view {
        View::OffCpu => ("waits", "off-cpu"),
        View::OnCpu => ("samples", "cpu"),
        View::Wall => ("waits", "wall"),
        View::Goroutines => ("samples", "goroutine-time"),
    };
    let waits = tables.value_type(events, "count");
    let time = tables.value_type(kind, "nanoseconds");

    // Entries that differ only in waker or object are one sample.
    let mut samples = Numbered::default();
    let mut values: Vec<[u64; 2]> = Vec::new();
    for entry in &profile.entries {
        let mut sample = sample(entry, &mut tables);
        sample.locations.extend(options.heading(entry).map(|key| tables.pseudo_frame(&key)));
        let at = samples.index(sample) as usize;
        values.resize(values.len().max(at + 1), [0; 2]);
        let count = if profile.view.is_sampled() { entry.stats.samples } else { entry.stats.count };
        for (sum, value) in values[at].iter_mut().zip([count, nanos(entry.stats.time)]) {
            *sum = sum.saturating_add(value);
        }
    }
    let message = proto::Profile {
        default_sample_type: time.kind,
        period_type: Some(time.clone()),
        sample_types: vec![waits, time],
        samples: samples.into_list(|sample, at| sample.values = values[at as usize].to_vec()),
        ..Default::default()
    };
    compress(&tables.finish(message, &profile.recording, &caveats(profile)), out)
}

/// Without values.
fn sample(entry: &Entry, tables: &mut Tables) -> proto::Sample {
    let Entry { thread, cgroup, stack, class, .. } = entry;
    let texts = [
        ("thread", &*thread.comm),
        ("process", &thread.process),
        ("cgroup", &cgroup.path),
        ("reason", class.reason.name()),
        ("verdict", class.verdict.name()),
    ];
    let mut labels = Vec::new();
    for (key, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        labels.push(tables.text_label(key, text));
    }
    for (key, number) in [("pid", thread.pid.0), ("tid", thread.tid.0)] {
        labels.push(proto::Label { key: tables.string(key), text: 0, number: number.into() });
    }
    proto::Sample { locations: tables.stack(stack), values: Vec::new(), labels }
}

fn compress(message: &proto::Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut gzip = GzEncoder::new(out, Compression::fast());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.finish().map(drop)
}
