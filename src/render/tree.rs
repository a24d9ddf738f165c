//! Stacks merged by their common outer frames.

use crate::analysis::ShownFrame;
use rustc_hash::FxHashMap;

/// A call tree whose nodes are numbered as they appear, so a parent comes before its children.
pub struct CallTree<'a> {
    /// The distinct frames.
    pub frames: Vec<ShownFrame<'a>>,
    /// Each node's parent, and its index in `frames`. The root is its own parent.
    pub nodes: Vec<(u32, u32)>,
    frame_ids: FxHashMap<ShownFrame<'a>, u32>,
    node_ids: FxHashMap<(u32, u32), u32>,
}

impl<'a> CallTree<'a> {
    /// The node that stands for all stacks.
    pub const ROOT: u32 = 0;

    /// A tree of only its root, `all`.
    pub fn new() -> Self {
        let (frame_ids, node_ids) = Default::default();
        Self { frames: vec![label("all".to_owned())], nodes: vec![(0, 0)], frame_ids, node_ids }
    }

    /// The node that `path` leads to from `node`, outermost frame first.
    pub fn descend(&mut self, node: u32, path: impl IntoIterator<Item = ShownFrame<'a>>) -> u32 {
        path.into_iter().fold(node, |parent, frame| {
            let frame = *self.frame_ids.entry(frame).or_insert_with_key(|frame| {
                self.frames.push(frame.clone());
                self.frames.len() as u32 - 1
            });
            *self.node_ids.entry((parent, frame)).or_insert_with(|| {
                self.nodes.push((parent, frame));
                self.nodes.len() as u32 - 1
            })
        })
    }

    /// A node's frame.
    pub fn frame(&self, node: usize) -> &ShownFrame<'a> {
        &self.frames[self.nodes[node].1 as usize]
    }
}

/// A frame that is no function, such as a thread's name.
pub fn label<'a>(name: String) -> ShownFrame<'a> {
    ShownFrame { name: name.into(), kind: crate::analysis::FrameKind::Marker }
}
