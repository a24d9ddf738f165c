//! pprof's gzipped protocol buffer, as `go tool pprof`, Parca and Pyroscope read it.
//!
//! It holds no address: a location is an offset in its file, and kernel frames have only names.
//! So one function of one binary is one location, in whichever process.

use super::Options;
use super::summary::caveats;
use crate::analysis::{Entry, Profile};
use crate::model::{Frame, Module, Stack};
use crate::perfdata::{nanos, wall_nanos};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::io::{self, Write};
use std::sync::Arc;

const KERNEL: &str = "[kernel.kallsyms]";

/// The messages and fields of `profile.proto` that are used.
mod proto {
    macro_rules! messages {
        ($($name:ident { $($tag:literal $field:ident: $type:ty = [$($how:tt)*]),* $(,)? })*) => {$(
            #[derive(Clone, PartialEq, Eq, Hash, prost::Message)]
            pub struct $name { $(#[prost($($how)*, tag = $tag)] pub $field: $type),* }
        )*};
    }

    // Strings are indexes into `Profile::strings`. Ids count from 1.
    messages! {
        Profile {
            "1" sample_types: Vec<ValueType> = [message, repeated],
            "2" samples: Vec<Sample> = [message, repeated],
            "3" mappings: Vec<Mapping> = [message, repeated],
            "4" locations: Vec<Location> = [message, repeated],
            "5" functions: Vec<Function> = [message, repeated],
            "6" strings: Vec<String> = [string, repeated],
            "9" time_nanos: u64 = [uint64],
            "10" duration_nanos: u64 = [uint64],
            "11" period_type: Option<ValueType> = [message, optional],
            "12" period: u64 = [uint64],
            "13" comments: Vec<u64> = [uint64, repeated],
            "14" default_sample_type: u64 = [uint64],
        }
        ValueType { "1" kind: u64 = [uint64], "2" unit: u64 = [uint64] }
        Sample {
            "1" locations: Vec<u64> = [uint64, repeated],
            "2" values: Vec<u64> = [uint64, repeated],
            "3" labels: Vec<Label> = [message, repeated],
        }
        Label { "1" key: u64 = [uint64], "2" text: u64 = [uint64], "3" number: u64 = [uint64] }
        Mapping {
            "1" id: u64 = [uint64],
            "2" start: u64 = [uint64],
            "3" limit: u64 = [uint64],
            "4" file_offset: u64 = [uint64],
            "5" file: u64 = [uint64],
            "6" build_id: u64 = [uint64],
            "7" has_functions: bool = [bool],
        }
        Location {
            "1" id: u64 = [uint64],
            "2" mapping: u64 = [uint64],
            "3" address: u64 = [uint64],
            "4" lines: Vec<Line> = [message, repeated],
        }
        Line { "1" function: u64 = [uint64], "2" line: u64 = [uint64] }
        Function {
            "1" id: u64 = [uint64],
            "2" name: u64 = [uint64],
            "4" file: u64 = [uint64],
        }
    }
}

pub fn write(profile: &Profile, options: &Options, out: &mut dyn Write) -> io::Result<()> {
    let mut tables = Tables::default();
    tables.string("");
    let image = profile.recording.header.as_ref().and_then(|header| header.kernel.as_ref());
    tables.kernel_build_id = image.and_then(|image| Some(image.build_id.as_ref()?.to_string()));
    let mut value_type =
        |kind, unit| proto::ValueType { kind: tables.string(kind), unit: tables.string(unit) };
    let (waits, time) = (value_type("waits", "count"), value_type("off-cpu", "nanoseconds"));

    // Entries that differ only in waker or object are one sample.
    let mut samples = Numbered::default();
    let mut values: Vec<[u64; 2]> = Vec::new();
    for entry in &profile.entries {
        let mut sample = tables.sample(entry);
        sample.locations.extend(options.heading(entry).map(|key| tables.label(&key)));
        let at = samples.index(sample) as usize;
        values.resize(values.len().max(at + 1), [0; 2]);
        for (sum, value) in values[at].iter_mut().zip([entry.stats.count, nanos(entry.stats.time)])
        {
            *sum = sum.saturating_add(value);
        }
    }
    let message = proto::Profile {
        default_sample_type: time.kind,
        period_type: Some(time.clone()),
        period: 1,
        comments: caveats(profile).iter().map(|caveat| tables.string(caveat)).collect(),
        sample_types: vec![waits, time],
        samples: samples.into_list(|sample, at| sample.values = values[at as usize].to_vec()),
        mappings: tables.mappings.into_list(|mapping, at| mapping.id = at + 1),
        locations: tables.locations.into_list(|location, at| location.id = at + 1),
        functions: tables.functions.into_list(|function, at| function.id = at + 1),
        strings: tables.strings.into_list(|_, _| {}),
        time_nanos: wall_nanos(profile.recording.start),
        duration_nanos: nanos(profile.recording.length),
    };
    let mut gzip = GzEncoder::new(out, Compression::fast());
    gzip.write_all(&message.encode_to_vec())?;
    gzip.finish().map(drop)
}

/// Distinct values, in the order in which they came.
struct Numbered<T>(FxHashMap<T, u64>);

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Numbered<T> {
    fn index(&mut self, value: T) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(value).or_insert(next)
    }

    fn into_list(self, complete: impl Fn(&mut T, u64)) -> Vec<T> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|(_, at)| *at);
        all.iter_mut().for_each(|(value, at)| complete(value, *at));
        all.into_iter().map(|(value, _)| value).collect()
    }
}

#[derive(Default)]
struct Tables {
    kernel_build_id: Option<String>,
    strings: Numbered<String>,
    mappings: Numbered<proto::Mapping>,
    locations: Numbered<proto::Location>,
    functions: Numbered<proto::Function>,
    by_frame: FxHashMap<*const Frame, u64>,
}

impl Tables {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.0.get(text).copied().unwrap_or_else(|| self.strings.index(text.to_owned()))
    }

    fn sample(&mut self, Entry { thread, cgroup, stack, class, .. }: &Entry) -> proto::Sample {
        let texts = [
            ("thread", &*thread.comm),
            ("process", &thread.process),
            ("cgroup", &cgroup.path),
            ("reason", class.reason.name()),
            ("verdict", class.verdict.name()),
        ];
        let mut labels = Vec::new();
        for (key, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
            labels.push(proto::Label { key: self.string(key), text: self.string(text), number: 0 });
        }
        for (key, number) in [("pid", thread.pid.0), ("tid", thread.tid.0)] {
            labels.push(proto::Label { key: self.string(key), text: 0, number: number.into() });
        }
        proto::Sample { locations: self.stack(stack), values: Vec::new(), labels }
    }

    fn stack(&mut self, stack: &Stack) -> Vec<u64> {
        // pprof takes the first mapping for the program's, and that holds the outermost frame.
        let user = stack.user.iter().rev().map(|frame| (frame, false));
        let frames = user.chain(stack.kernel.iter().rev().map(|frame| (frame, true)));
        let marker = stack.ending.marker().map(|marker| self.label(marker));
        let frames = frames.map(|(frame, in_kernel)| self.location(frame, in_kernel));
        let mut locations: Vec<_> = marker.into_iter().chain(frames).collect();
        locations.reverse();
        locations
    }

    /// A location that is only a name.
    fn label(&mut self, name: &str) -> u64 {
        let lines = vec![self.line(name, "", 0)];
        self.locations.index(proto::Location { lines, ..Default::default() }) + 1
    }

    fn location(&mut self, frame: &Arc<Frame>, in_kernel: bool) -> u64 {
        if let Some(&id) = self.by_frame.get(&Arc::as_ptr(frame)) {
            return id;
        }
        let mut lines = Vec::new();
        for symbol in frame.symbols.iter() {
            let file = symbol.file.as_deref().unwrap_or_default();
            lines.push(self.line(&symbol.name, file, symbol.line.unwrap_or(0)));
        }
        if lines.is_empty() {
            lines.push(self.line(&frame.placeholder(), "", 0));
        }
        // The offset of anonymous memory is its address.
        let file = frame.mapping.as_deref().filter(|mapping| !mapping.module.is_anonymous());
        let (mapping, address) = match file {
            Some(file) => {
                let Module { path, build_id, .. } = &*file.module;
                let path = crate::model::Name::from_bytes(path.as_os_str().as_encoded_bytes());
                let size = file.end.saturating_sub(file.start);
                let id = build_id.as_ref().map(ToString::to_string);
                (self.mapping(&path, id, file.file_offset, size), frame.file_offset().unwrap_or(0))
            }
            None if in_kernel => (self.mapping(KERNEL, self.kernel_build_id.clone(), 0, 1), 0),
            None => (0, 0),
        };
        let id = self.locations.index(proto::Location { id: 0, mapping, address, lines }) + 1;
        self.by_frame.insert(Arc::as_ptr(frame), id);
        id
    }

    fn mapping(&mut self, path: &str, build_id: Option<String>, offset: u64, size: u64) -> u64 {
        let mapping = proto::Mapping {
            id: 0,
            start: offset,
            limit: offset.saturating_add(size),
            file_offset: offset,
            file: self.string(path),
            build_id: self.string(&build_id.unwrap_or_default()),
            has_functions: true,
        };
        self.mappings.index(mapping) + 1
    }

    /// Without a system name, pprof leaves the name as it is.
    fn line(&mut self, name: &str, file: &str, line: u32) -> proto::Line {
        let (name, file) = (self.string(name), self.string(file));
        let function = proto::Function { id: 0, name, file };
        proto::Line { function: self.functions.index(function) + 1, line: line.into() }
    }
}
