//! Names that come after their frames were passed on: Java writes its perf map only on request or
//! at exit, and a download takes its time.

use super::binary::Binary;
use super::namer::Namer;
use super::perf_map::PerfMap;
use crate::model::{Frame, Symbol};
use std::collections::HashMap;
use std::sync::Arc;

/// How many frames are watched or kept, in all.
const MAX_FRAMES: usize = 1 << 16;

/// Watches frames whose names may yet come, and collects those that do.
#[derive(Default)]
pub struct LateFrames {
    jit: HashMap<u64, Watched<PerfMap>>,
    files: HashMap<u64, Watched<Binary>>,
    watched: usize,
    named: Vec<Arc<Frame>>,
}

struct Watched<Source> {
    source: Arc<Source>,
    /// Each with what to look up for it.
    frames: HashMap<Arc<Frame>, u64>,
}

impl LateFrames {
    /// Takes note of a frame that [`Namer::jit`] has just named, or failed to.
    pub fn watch_jit(&mut self, frame: &Arc<Frame>, map: &Arc<PerfMap>, address: u64) {
        if frame.symbols.is_empty() && self.has_room() {
            self.watched += watch(&mut self.jit, map.id(), map, frame, address);
        }
    }

    /// Takes note of a frame that [`Namer::file`] has just named, or failed to.
    pub fn watch_file(
        &mut self,
        namer: &Namer,
        frame: &Arc<Frame>,
        binary: &Arc<Binary>,
        offset: u64,
    ) {
        if namer.awaits_download(binary) && self.has_room() {
            // A download can take minutes, for which the file is not to stay open.
            let closed = Arc::new(Binary::closed(binary.known().clone()));
            self.watched += watch(&mut self.files, binary.id(), &closed, frame, offset);
        }
    }

    /// Asks again. Called at every drain, after [`Namer::sweep`].
    pub fn retry(&mut self, namer: &mut Namer) {
        let mut settle = |frame: &Frame, symbols: Arc<[Symbol]>| {
            let is_news = !symbols.is_empty() && symbols != frame.symbols;
            self.named.extend(is_news.then(|| Arc::new(Frame { symbols, ..frame.clone() })));
            is_news
        };
        self.jit.retain(|_, Watched { source, frames }| {
            let is_process_gone = Arc::strong_count(source) == 1 || source.is_closed();
            let names = namer.jit_all(source, frames.values().copied().collect());
            frames.retain(|frame, address| {
                !names.get(address).is_some_and(|symbols| settle(frame, symbols.clone()))
            });
            !frames.is_empty() && !is_process_gone
        });
        self.files.retain(|_, Watched { source, frames }| {
            let is_awaited = namer.awaits_download(source);
            for (frame, &offset) in frames.iter().filter(|_| !is_awaited) {
                settle(frame, namer.file(source, offset));
            }
            is_awaited
        });
        let jit = self.jit.values().map(|watched| watched.frames.len());
        self.watched = jit.chain(self.files.values().map(|watched| watched.frames.len())).sum();
    }

    /// The frames that got names late, with those names.
    pub fn into_named(self) -> Vec<Arc<Frame>> {
        self.named
    }

    fn has_room(&self) -> bool {
        self.watched + self.named.len() < MAX_FRAMES
    }
}

/// Returns how many frames that added.
fn watch<Source>(
    all: &mut HashMap<u64, Watched<Source>>,
    id: u64,
    source: &Arc<Source>,
    frame: &Arc<Frame>,
    lookup: u64,
) -> usize {
    let watched =
        all.entry(id).or_insert_with(|| Watched { source: source.clone(), frames: HashMap::new() });
    watched.frames.insert(frame.clone(), lookup).is_none().into()
}
