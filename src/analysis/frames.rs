//! A stack as every format shows it.

use crate::model::{Frame, Stack, Symbol};
use std::borrow::Cow;

/// One function of a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShownFrame<'a> {
    /// The function, `file+0xoffset` or a marker; never an address.
    pub name: Cow<'a, str>,
    pub kind: FrameKind,
}

/// Where a frame comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// `[truncated]`, `[lost]` or `[unsampled]`.
    Marker,
    User,
    Kernel,
}

/// The frames from the outermost inward: the marker, user functions, kernel functions. Inlined
/// functions are frames of their own. With `lines`, names end in ` (file:line)` where known.
pub fn shown_frames(stack: &Stack, lines: bool) -> Vec<ShownFrame<'_>> {
    let mut shown = Vec::with_capacity(stack.user.len() + stack.kernel.len() + 1);
    let marker = stack.ending.marker();
    shown.extend(marker.map(|name| ShownFrame { name: name.into(), kind: FrameKind::Marker }));
    for (frames, kind) in [(&stack.user, FrameKind::User), (&stack.kernel, FrameKind::Kernel)] {
        for frame in frames.iter().rev() {
            shown.extend(names(frame, lines).map(|name| ShownFrame { name, kind }));
        }
    }
    shown
}

/// A function's name, with ` (file:line)` if `lines` is set and they are known.
pub fn symbol_label(symbol: &Symbol, lines: bool) -> Cow<'_, str> {
    match (&symbol.file, symbol.line) {
        (Some(path), Some(line)) if lines => {
            let file = path.rsplit('/').next().unwrap_or(path);
            format!("{} ({file}:{line})", symbol.name).into()
        }
        _ => Cow::Borrowed(&symbol.name),
    }
}

fn names(frame: &Frame, lines: bool) -> impl Iterator<Item = Cow<'_, str>> {
    // A line of a script says as much as a call of a function does in native code.
    let lines = lines || frame.is_interpreted();
    let placeholder = frame.symbols.is_empty().then(|| frame.placeholder().into());
    frame.symbols.iter().rev().map(move |symbol| symbol_label(symbol, lines)).chain(placeholder)
}

/// Whether a function lies where packages are installed, rather than in the application itself.
pub(super) fn is_installed(frame: &Frame, symbol: &Symbol) -> bool {
    const PLACES: [&str; 13] = [
        "/site-packages/",
        "/dist-packages/",
        "/lib/python",
        "<frozen ",
        "/node_modules/",
        "node:",
        "/gems/",
        "/lib/ruby/",
        "/vendor/",
        "/usr/share/php/",
        "/usr/include/",
        "/.cargo/registry/",
        "/pkg/mod/",
    ];
    let library = frame.mapping.as_ref().map(|mapping| mapping.module.file_name());
    library.is_some_and(|name| name.starts_with("lib") && name.contains(".so"))
        || symbol.file.as_ref().is_some_and(|file| PLACES.iter().any(|place| file.contains(place)))
}
