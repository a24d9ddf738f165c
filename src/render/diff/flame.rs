//! A differential flame graph.

use super::{factor, growth, rate, subject};
use crate::analysis::{Change, Diff};
use crate::render::palette::Colour;
use crate::render::svg::flame::{Flame, Weight};
use crate::render::tree::{CallTree, label};
use std::io::{self, Write};

const GREW: Colour = Colour([0xf2, 0x5f, 0x55]);
const SAME: Colour = Colour([0xe4, 0xe6, 0xea]);
const SHRANK: Colour = Colour([0x4f, 0x9b, 0xf0]);

impl Weight for Change {
    /// Both recordings count, so that a stack that vanished is as plain as a new one.
    fn width(&self) -> f64 {
        self.before.seconds + self.after.seconds
    }

    fn colour(&self) -> Colour {
        let larger = self.before.seconds.max(self.after.seconds).max(f64::MIN_POSITIVE);
        SAME.towards(if self.growth() > 0.0 { GREW } else { SHRANK }, self.growth().abs() / larger)
    }

    fn describe(&self, _: &Self) -> String {
        let (before, after) = (rate(self.before.seconds), rate(self.after.seconds));
        format!("{before} before, {after} after: {} ({})", growth(self), factor(self))
    }
}

pub fn write(diff: &Diff, out: &mut dyn Write) -> io::Result<()> {
    let (mut tree, mut leaves) = (CallTree::new(), Vec::new());
    for stack in &diff.stacks {
        let path = [label(stack.pool.clone())].into_iter().chain(stack.frames.iter().cloned());
        let path = path.chain(stack.object.clone().map(label));
        leaves.push((tree.descend(CallTree::ROOT, path), stack.change));
    }
    let flame = Flame {
        title: format!("{}: {}", subject(diff), growth(&diff.total)),
        subtitle: format!("{}. Widths add both recordings.", diff.total.describe(&diff.total)),
        legend: vec![(GREW, "grew or is new"), (SAME, "unchanged"), (SHRANK, "shrank or is gone")],
        tree,
        leaves,
    };
    flame.write(out)
}
