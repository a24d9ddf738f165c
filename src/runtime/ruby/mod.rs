//! CRuby 3.1 to 4.0. `src/bpf/runtimes/ruby.bpf.c` is the same walk in the kernel.

mod layout;
mod objects;
#[cfg(test)]
mod tests;
mod walk;

use super::exports::Exports;
use super::named::Named;
use super::{Code, CodeRecord, Interpreter, Loaded, Runtime, SleeperWalk, outside};
use crate::symbols::Elf;
use c::{ruby as Ruby, ruby_kind as Kind};
use std::sync::Arc;

super::include_walker!("ruby");

pub const RUNTIME: Runtime = Runtime {
    name: "Ruby",
    language: "rb",
    usual_files: &["ruby"],
    walker: WALKER,
    rules: include_str!("rules.toml"),
    find: |binary| Some(find(binary)?.map(|ruby| Arc::new(ruby) as _).map_err(str::to_owned)),
    #[cfg(any(test, fuzzing))]
    fuzz: |input| {
        if let [major, minor, memory @ ..] = input
            && let Some((ruby, _)) = layout::of(&format!("{}.{}.0", 3 + major % 2, minor % 5))
        {
            outside::fuzz(&ruby, memory);
        }
    },
};

// SAFETY: it is `repr(C)` and made of integers alone, so any bytes are a value.
unsafe impl plain::Plain for Ruby {}

fn find(&Loaded { elf, bias, .. }: &Loaded) -> Option<Result<Ruby, &'static str>> {
    // A program that embeds it can have a copy of the library's data, but not its code.
    let exports = Exports::with(elf, "rb_nogvl")?;
    let version = exports.extent("ruby_version")?;
    let describe = || {
        if !cfg!(target_arch = "x86_64") {
            return Err("they are read on x86-64 only");
        }
        let text =
            elf.offset_of(version.start).and_then(|at| elf.read(at, version.end - version.start));
        let text = text.and_then(|text| String::from_utf8(text).ok());
        let layout = text.and_then(|text| layout::of(text.trim_end_matches('\0')));
        let (layout, first_id) = layout.ok_or("it is not CRuby 3.1 to 4.0")?;
        let names = names_in(elf, first_id).map_or(0, |address| address.wrapping_add(bias));
        let code = elf.section(".text").ok_or("it has no code")?;
        let code_start = code.address.wrapping_add(bias);
        Ok(Ruby { names, code_start, code_end: code_start.wrapping_add(code.size), ..layout })
    };
    Some(describe())
}

/// The symbol table is not exported. It starts out as a count and two null pointers, of which the
/// second is to lead to the names.
fn names_in(elf: &Elf, first_id: u64) -> Option<u64> {
    let section = elf.section(".data")?;
    let data = elf.read(section.offset, section.size)?;
    let wanted = [first_id, 0, 0].map(u64::to_le_bytes);
    let words = data.as_chunks().0.windows(3).zip(0u64..);
    let mut matches = words.filter(|(words, _)| *words == wanted).map(|(_, index)| index);
    let only = matches.next().filter(|_| matches.next().is_none())?;
    Some(section.address.wrapping_add(8 * (only + 2)))
}

/// A record holds a label and a path.
fn method(record: &CodeRecord) -> Named {
    let unnamed = if record.words[3] == u64::from(Kind::GVL.0) { "[GVL]" } else { "[unknown]" };
    Named { name: record.text(0).unwrap_or(unnamed.into()), file: record.text(1), line: None }
}

impl Interpreter for Ruby {
    fn for_the_kernel(&self) -> Vec<u8> {
        super::bytes_of(self)
    }

    fn version(&self) -> Option<String> {
        Some(format!("{}.{}", self.version / 100, self.version % 100))
    }

    fn code(&self, record: &CodeRecord) -> Box<dyn Code> {
        Box::new(method(record))
    }

    fn sleepers(&self) -> Box<dyn SleeperWalk> {
        outside::sleepers(*self)
    }
}
