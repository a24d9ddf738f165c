//! Which files to read for a window.

use super::files::{Segment, Stage};
use super::summary::{Content, Summary};

/// How much smaller closing makes a segment, roughly.
const COMPRESSION: u64 = 8;

/// A file of history.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Segment(Segment),
    /// With the segments that it stands for, in case it cannot be read.
    Summary(Summary, Vec<Segment>),
}

impl Part {
    /// The work of reading it, in compressed bytes.
    pub fn cost(&self) -> u64 {
        match self {
            Self::Segment(Segment { stage: Stage::Open, size, .. }) => size / COMPRESSION,
            Self::Segment(Segment { size, .. }) | Self::Summary(Summary { size, .. }, _) => *size,
        }
    }

    pub fn segments(&self) -> &[Segment] {
        match self {
            Self::Segment(segment) => std::slice::from_ref(segment),
            Self::Summary(_, segments) => segments,
        }
    }
}

/// Parts that hold each of the segments once: the longest summaries that will do, and the segments
/// between them. Both lists are in order.
pub fn plan(
    mut segments: &[Segment],
    summaries: &[Summary],
    content: Content,
    will_do: impl Fn(&Summary) -> bool,
) -> Vec<Part> {
    let mut parts = Vec::new();
    while let Some(&first) = segments.first() {
        let from = summaries.partition_point(|it| (it.content, it.start) < (content, first.start));
        let from_here = summaries[from..]
            .iter()
            .take_while(|it| (it.content, it.start) == (content, first.start));
        let longest =
            from_here.filter(|it| will_do(it) && it.begins(segments)).max_by_key(|it| it.segments);
        let part = longest.map_or(Part::Segment(first), |it| {
            Part::Summary(*it, segments[..it.segments].to_vec())
        });
        segments = &segments[part.segments().len()..];
        parts.push(part);
    }
    parts
}
