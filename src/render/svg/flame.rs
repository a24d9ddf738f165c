//! Lays out and writes a flame graph of any weight.

use crate::analysis::FrameKind;
use crate::render::markup::Escaped;
use crate::render::palette::Colour;
use crate::render::style::clip;
use crate::render::tree::CallTree;
use std::io::{self, Write};
use std::ops::AddAssign;

const SCRIPT: &str = include_str!("zoom.js");
const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 10.0;
const ROW: usize = 17;
/// The room for the title, subtitle and legend.
const HEAD: usize = 78;
/// The width of a character, in pixels. `zoom.js` has it too.
const CHARACTER: f64 = 7.3;
/// Narrower frames are not drawn, but count in their parents' widths.
const MIN_WIDTH: f64 = 0.1;

/// What a frame stands for.
pub trait Weight: Copy + Default + AddAssign {
    /// In any unit.
    fn width(&self) -> f64;
    fn colour(&self) -> Colour;
    /// What follows the frame's name in its tooltip.
    fn describe(&self, all: &Self) -> String;
}

/// A picture to be written.
pub struct Flame<'a, W> {
    pub title: String,
    pub subtitle: String,
    pub legend: Vec<(Colour, &'static str)>,
    pub tree: CallTree<'a>,
    /// The nodes at which stacks end.
    pub leaves: Vec<(u32, W)>,
}

struct Placed {
    node: usize,
    depth: usize,
    /// In shares of the whole width.
    left: f64,
    width: f64,
}

impl<W: Weight> Flame<'_, W> {
    /// Writes an SVG document, with the root at the bottom and siblings in the order of their names.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let weights = self.weights();
        let boxes = self.place(&weights);
        let rows = boxes.iter().map(|placed| placed.depth + 1).max().unwrap_or(0);
        let bottom = HEAD + rows * ROW;
        self.write_head(bottom + ROW, out)?;
        writeln!(out, r#"<g id="frames">"#)?;
        for Placed { node, depth, left, width } in boxes {
            let (frame, weight) = (self.tree.frame(node), &weights[node]);
            let pale = if frame.kind == FrameKind::Kernel { 0.4 } else { 0.0 };
            let fill = weight.colour().towards(Colour::WHITE, pale);
            let span = WIDTH - 2.0 * MARGIN;
            let (x, y, pixels) = (MARGIN + left * span, bottom - (depth + 1) * ROW, width * span);
            let room = ((pixels - 6.0) / CHARACTER) as usize;
            let text = if room < 3 { String::new() } else { clip(&frame.name, room) };
            let (name, about) = (Escaped(&frame.name), weight.describe(&weights[0]));
            write!(out, r#"<g data-name="{name}" data-at="{left:.8} {width:.8} {depth}">"#)?;
            write!(out, "<title>{name}\n{}</title>", Escaped(&about))?;
            write!(out, r#"<rect x="{x:.2}" y="{y}" width="{pixels:.2}" height="{}" "#, ROW - 1)?;
            write!(out, r#"rx="2" fill="{fill}"/>"#)?;
            writeln!(
                out,
                r#"<text x="{:.2}" y="{}">{}</text></g>"#,
                x + 3.0,
                y + 12,
                Escaped(&text)
            )?;
        }
        writeln!(out, "</g>\n<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>")
    }

    fn write_head(&self, height: usize, out: &mut dyn Write) -> io::Result<()> {
        let (title, subtitle, right) =
            (Escaped(&self.title), Escaped(&self.subtitle), WIDTH - MARGIN);
        writeln!(
            out,
            r##"<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="monospace" font-size="12" fill="#14181f">
<style>#frames g, #search {{ cursor: pointer }} #frames g:hover rect {{ stroke: #14181f }} .match rect {{ fill: #ffe14d }}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="24" font-size="17" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="43" fill="#596273">{subtitle}</text>
<text id="search" x="{right}" y="24" text-anchor="end" fill="#596273"></text>"##
        )?;
        let mut x = MARGIN;
        for (colour, label) in &self.legend {
            write!(
                out,
                r#"<rect x="{x:.0}" y="55" width="10" height="10" rx="2" fill="{colour}"/>"#
            )?;
            writeln!(out, r#"<text x="{:.0}" y="64">{label}</text>"#, x + 14.0)?;
            x += 26.0 + label.len() as f64 * CHARACTER;
        }
        Ok(())
    }

    fn weights(&self) -> Vec<W> {
        let mut weights = vec![W::default(); self.tree.nodes.len()];
        for &(node, weight) in &self.leaves {
            weights[node as usize] += weight;
        }
        for (node, &(parent, _)) in self.tree.nodes.iter().enumerate().skip(1).rev() {
            let weight = weights[node];
            weights[parent as usize] += weight;
        }
        weights
    }

    /// The frames that are wide enough, each before its children.
    fn place(&self, weights: &[W]) -> Vec<Placed> {
        let whole = weights[0].width().max(f64::MIN_POSITIVE);
        let is_drawn = |node: usize| weights[node].width() / whole * WIDTH >= MIN_WIDTH;
        let mut children: Vec<_> = (1..weights.len())
            .map(|node| (self.tree.nodes[node].0 as usize, node))
            .filter(|&(_, node)| is_drawn(node))
            .collect();
        children.sort_by_key(|&(parent, node)| (parent, &self.tree.frame(node).name));
        let mut boxes = Vec::new();
        let mut pending = vec![Placed { node: 0, depth: 0, left: 0.0, width: 1.0 }];
        while let Some(placed) = pending.pop() {
            let first = children.partition_point(|&(parent, _)| parent < placed.node);
            let mut left = placed.left;
            for &(_, node) in children[first..].iter().take_while(|link| link.0 == placed.node) {
                let width = weights[node].width() / whole;
                pending.push(Placed { node, depth: placed.depth + 1, left, width });
                left += width;
            }
            boxes.push(placed);
        }
        boxes
    }
}
