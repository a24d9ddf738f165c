//! The tables that a profile's samples refer to.
//!
//! They hold no address: a location is an offset in its file, and kernel frames have only names.
//! So one function of one binary is one location, in whichever process.

use super::proto;
use crate::analysis::Recording;
use crate::model::{Frame, Module, Stack};
use crate::perfdata::{nanos, wall_nanos};
use rustc_hash::FxHashMap;
use std::hash::Hash;
use std::sync::Arc;

const KERNEL: &str = "[kernel.kallsyms]";

/// Distinct values, in the order in which they came.
pub struct Numbered<T>(FxHashMap<T, u64>);

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<T: Eq + Hash> Numbered<T> {
    pub fn index(&mut self, value: T) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(value).or_insert(next)
    }

    pub fn into_list(self, complete: impl Fn(&mut T, u64)) -> Vec<T> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_unstable_by_key(|(_, at)| *at);
        all.iter_mut().for_each(|(value, at)| complete(value, *at));
        all.into_iter().map(|(value, _)| value).collect()
    }
}

#[derive(Default)]
pub struct Tables {
    kernel_build_id: Option<String>,
    strings: Numbered<String>,
    mappings: Numbered<proto::Mapping>,
    locations: Numbered<proto::Location>,
    functions: Numbered<proto::Function>,
    by_frame: FxHashMap<*const Frame, u64>,
}

impl Tables {
    pub fn new(recording: &Recording) -> Self {
        let image = recording.header.as_ref().and_then(|header| header.kernel.as_ref());
        let kernel_build_id = image.and_then(|image| Some(image.build_id.as_ref()?.to_string()));
        let mut tables = Self { kernel_build_id, ..Self::default() };
        tables.string("");
        tables
    }

    /// Completes a profile that has its types and samples.
    pub fn finish(
        mut self,
        profile: proto::Profile,
        recording: &Recording,
        comments: &[String],
    ) -> proto::Profile {
        proto::Profile {
            comments: comments.iter().map(|comment| self.string(comment)).collect(),
            mappings: self.mappings.into_list(|mapping, at| mapping.id = at + 1),
            locations: self.locations.into_list(|location, at| location.id = at + 1),
            functions: self.functions.into_list(|function, at| function.id = at + 1),
            strings: self.strings.into_list(|_, _| {}),
            time_nanos: wall_nanos(recording.start),
            duration_nanos: nanos(recording.length),
            period: 1,
            ..profile
        }
    }

    pub fn value_type(&mut self, kind: &str, unit: &str) -> proto::ValueType {
        proto::ValueType { kind: self.string(kind), unit: self.string(unit) }
    }

    pub fn text_label(&mut self, key: &str, text: &str) -> proto::Label {
        proto::Label { key: self.string(key), text: self.string(text), number: 0 }
    }

    pub fn string(&mut self, text: &str) -> u64 {
        self.strings.0.get(text).copied().unwrap_or_else(|| self.strings.index(text.to_owned()))
    }

    /// Its locations, innermost first.
    pub fn stack(&mut self, stack: &Stack) -> Vec<u64> {
        // pprof takes the first mapping for the program's, and that holds the outermost frame.
        let user = stack.user.iter().rev().map(|frame| (frame, false));
        let frames = user.chain(stack.kernel.iter().rev().map(|frame| (frame, true)));
        let marker = stack.ending.marker().map(|marker| self.pseudo_frame(marker));
        let frames = frames.map(|(frame, in_kernel)| self.location(frame, in_kernel));
        let mut locations: Vec<_> = marker.into_iter().chain(frames).collect();
        locations.reverse();
        locations
    }

    /// A location that is only a name.
    pub fn pseudo_frame(&mut self, name: &str) -> u64 {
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
