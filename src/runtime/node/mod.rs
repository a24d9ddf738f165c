//! V8 as Node 18 to 26 have it. `src/bpf/runtimes/node.bpf.c` is the same walk in the kernel.

mod layout;
mod lines;
mod objects;
#[cfg(test)]
mod tests;
mod walk;

use super::exports::Exports;
use super::named::Named;
use super::outside::{self, Memory};
use super::{Code, CodeRecord, Interpreter, Loaded, Read, Runtime, SleeperWalk};
use crate::model::Name;
use c::{js_function as Function, node as Layout};
use lines::Lines;
use std::sync::Arc;

super::include_walker!("node");

pub const RUNTIME: Runtime = Runtime {
    name: "JavaScript",
    language: "js",
    usual_files: &["libnode", "node$", "nodejs$"],
    walker: WALKER,
    rules: include_str!("rules.toml"),
    find: |binary| {
        Some(find(binary)?.map(|it| Arc::new(Node::new(it)) as _).map_err(str::to_owned))
    },
    #[cfg(any(test, fuzzing))]
    fuzz: |input| {
        if let [version, memory @ ..] = input
            && let Some(layout) = layout::of(if version % 2 == 0 { (12, 4) } else { (13, 6) })
        {
            let layout = Layout { shared_type: 200, scope_type: 208, script_type: 216, ..layout };
            outside::fuzz(&Node::new(layout), memory);
        }
    },
};

// SAFETY: it is `repr(C)` and made of integers alone, so any bytes are a value.
unsafe impl plain::Plain for Layout {}
// SAFETY: the same.
unsafe impl plain::Plain for Function {}

#[derive(Clone)]
struct Node {
    layout: Layout,
    lines: Arc<Lines>,
}

impl Node {
    fn new(layout: Layout) -> Self {
        Self { layout, lines: Arc::default() }
    }
}

fn find(&Loaded { elf, .. }: &Loaded) -> Option<Result<Layout, &'static str>> {
    let exports = Exports::with(elf, "node_module_register")?;
    let constant = |name: &str| {
        let bytes = elf.read(elf.offset_of(exports.address(name)?)?, 4)?;
        u16::try_from(u32::from_le_bytes(bytes.try_into().ok()?)).ok()
    };
    let describe = || {
        if !cfg!(target_arch = "x86_64") {
            return Err("they are read on x86-64 only");
        }
        let version = |part| constant(&format!("_ZN2v88internal7Version6{part}_E"));
        let layout = version("major").zip(version("minor")).and_then(layout::of);
        let layout = layout.ok_or("it is not Node 18, 20, 22, 24, 25 or 26")?;
        let described = |name| constant(&format!("v8dbg_{name}")).ok_or("it has no v8dbg_ symbols");
        if described("TaggedSize")? != 8 {
            return Err("it is built with compressed pointers");
        }
        Ok(Layout {
            shared_type: described("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
            scope_type: described("type_ScopeInfo__SCOPE_INFO_TYPE")?,
            script_type: described("type_Script__SCRIPT_TYPE")?,
            ..layout
        })
    };
    Some(describe())
}

fn function_in(record: &CodeRecord) -> Function {
    let mut function = Function::default();
    // A record that is too short leaves it without a script.
    let _ = plain::copy_from_bytes(&mut function, &record.table);
    function
}

/// Latin-1 or UTF-16.
fn characters(bytes: &[u8], is_wide: bool) -> String {
    if !is_wide {
        return bytes.iter().map(|&byte| char::from(byte)).collect();
    }
    let units = bytes.as_chunks().0.iter().map(|&unit| u16::from_le_bytes(unit));
    char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// A script's name can be a URL that is its source, or has a password or a token.
fn without_secrets(name: &str) -> Name {
    if name.starts_with("data:") {
        return "data:".into();
    }
    let Some((scheme, rest)) = name.split_once("://") else { return name.into() };
    let rest = rest.split(['?', '#']).next().unwrap_or(rest);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    // One that is cut short may have lost its `@`.
    let host = match authority.ends_with('…') {
        true => "…",
        false => authority.rsplit('@').next().unwrap_or(authority),
    };
    match scheme {
        "file" => format!("{host}{path}").as_str().into(),
        _ => format!("{scheme}://{host}{path}").as_str().into(),
    }
}

fn named(record: &CodeRecord) -> Named {
    let function = function_in(record);
    let text = |index: usize| {
        let (mut rest, is_wide) = (&record.texts[index][..], c::node_fact::PIECE_IS_WIDE.0 as u16);
        let pieces = function.pieces[index].iter().map_while(|&size| {
            Some(characters(rest.split_off(..usize::from(size & !is_wide))?, size & is_wide != 0))
        });
        let text = Some(pieces.collect::<String>()).filter(|text| !text.is_empty())?;
        Some(if function.is_whole[index] != 0 { text } else { text + "…" })
    };
    Named {
        name: text(0).as_deref().unwrap_or("<anonymous>").into(),
        file: text(1).as_deref().map(without_secrets),
        line: Some(function.line).filter(|&line| line > 0),
    }
}

impl Interpreter for Node {
    fn for_the_kernel(&self) -> Vec<u8> {
        super::bytes_of(&self.layout)
    }

    fn version(&self) -> Option<String> {
        Some(format!("of Node {}", self.layout.version))
    }

    fn completes_records(&self) -> bool {
        true
    }

    fn complete(&self, read: Read, record: &mut CodeRecord) {
        let function = function_in(record);
        let line = self.lines.of(Memory(read), &self.layout, &function).unwrap_or(0);
        record.table = super::bytes_of(&Function { line, ..function });
    }

    fn code(&self, record: &CodeRecord) -> Box<dyn Code> {
        Box::new(named(record))
    }

    fn sleepers(&self) -> Box<dyn SleeperWalk> {
        outside::sleepers(self.clone())
    }

    #[cfg(any(test, fuzzing))]
    fn afresh(&self) -> Option<Arc<dyn Interpreter>> {
        Some(Arc::new(Self::new(self.layout)))
    }
}
