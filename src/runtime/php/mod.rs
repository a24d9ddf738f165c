//! PHP 8.0 to 8.5. `src/bpf/runtimes/php.bpf.c` is the same walk in the kernel.

mod layout;
#[cfg(test)]
mod tests;
mod walk;

use super::exports::Exports;
use super::named::Named;
use super::{Code, CodeRecord, Interpreter, Loaded, Runtime, SleeperWalk, outside};
use c::php as Php;
use std::ops::Range;
use std::sync::Arc;

super::include_walker!("php");

pub const RUNTIME: Runtime = Runtime {
    name: "PHP",
    language: "php",
    usual_files: &["php"],
    walker: WALKER,
    rules: include_str!("rules.toml"),
    find: |binary| Some(find(binary)?.map(|php| Arc::new(php) as _).map_err(str::to_owned)),
    #[cfg(any(test, fuzzing))]
    fuzz: |input| {
        if let Some((version, memory)) = input.split_first() {
            outside::fuzz(&layout::of(usize::from(*version) % layout::BUILDS.len()), memory);
        }
    },
};

// SAFETY: it is `repr(C)` and made of integers alone, so any bytes are a value.
unsafe impl plain::Plain for Php {}

fn find(&Loaded { elf, bias, .. }: &Loaded) -> Option<Result<Php, &'static str>> {
    let exports = Exports::with(elf, "zend_execute")?;
    let code = exports.extent("execute_ex")?;
    let describe = || {
        if !cfg!(target_arch = "x86_64") {
            return Err("they are read on x86-64 only");
        }
        let globals = exports.address("executor_globals").ok_or("it is a thread-safe build")?;
        let constants = elf.section(".rodata").and_then(|it| elf.read(it.offset, it.size));
        let minor = constants.and_then(|constants| layout::minor_in(&constants));
        let layout = layout::of(minor.ok_or("it is not a release build of PHP 8.0 to 8.5")?);
        let [globals, loop_start, loop_end] =
            [globals, code.start, code.end].map(|address| address.wrapping_add(bias));
        Ok(Php { globals, loop_start, loop_end, ..layout })
    };
    Some(describe())
}

/// A record holds the names of the function, its class and its file.
fn function(record: &CodeRecord) -> Named {
    let name = match (record.text(0), record.text(1)) {
        (Some(method), Some(class)) => format!("{class}::{method}").as_str().into(),
        (Some(function), None) => function,
        (None, _) => "{main}".into(),
    };
    Named { name, file: record.text(2), line: None }
}

impl Interpreter for Php {
    fn for_the_kernel(&self) -> Vec<u8> {
        super::bytes_of(self)
    }

    fn version(&self) -> Option<String> {
        Some(format!("8.{}", self.minor))
    }

    fn loop_code(&self) -> Range<u64> {
        self.loop_start..self.loop_end
    }

    fn code(&self, record: &CodeRecord) -> Box<dyn Code> {
        Box::new(function(record))
    }

    fn sleepers(&self) -> Box<dyn SleeperWalk> {
        outside::sleepers(*self)
    }
}
