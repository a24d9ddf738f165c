//! CPython 3.10 to 3.14. `src/bpf/python.h` is the same walk in the kernel.

mod code;
mod layout;
#[cfg(test)]
mod tests;
mod walk;

pub use code::{BYTES_CONTENT, Code};
pub use layout::Layout;
pub use walk::Walker;

use crate::symbols::Elf;
use object::elf::Sym64;
use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};

/// An interpreter exports about 2,000 symbols, and a program that embeds one adds its own.
const MAX_SYMBOLS: u64 = 1 << 20;
const FINAL_RELEASE: u64 = 0xf0;

/// A CPython in a process.
#[derive(Clone, Debug, PartialEq)]
pub struct Interpreter {
    /// The x of 3.x.
    pub minor: u8,
    /// The addresses of `_PyRuntime` and `PyCode_Type`.
    pub runtime: u64,
    pub code_type: u64,
    pub layout: Layout,
}

/// The addresses of exported symbols. The interpreter's extensions need these, so even a stripped
/// binary has them.
fn exports<const N: usize>(elf: &Elf, names: [&str; N]) -> Option<[Option<u64>; N]> {
    let table = elf.section(".dynsym").filter(|_| elf.is_64)?;
    let count = (table.size / size_of::<Sym64<LE>>() as u64).min(MAX_SYMBOLS);
    let strings = elf.sections.get(table.link as usize)?;
    let strings = elf.read(strings.offset, strings.size)?;
    let mut found = [None; N];
    for symbol in elf.array::<Sym64<LE>>(table.offset, count)? {
        let name = strings.get(symbol.st_name(LE) as usize..)?.split(|&byte| byte == 0).next()?;
        let index = names.iter().position(|wanted| wanted.as_bytes() == name);
        if let Some(index) = index.filter(|_| symbol.st_shndx(LE) != elf::SHN_UNDEF) {
            found[index] = Some(symbol.st_value(LE));
        }
    }
    Some(found)
}

fn words(elf: &Elf, address: u64, count: u64) -> Option<Vec<u64>> {
    let bytes = elf.read(elf.offset_of(address)?, count * 8)?;
    Some(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
}

impl Interpreter {
    /// The interpreter in a file that is loaded `bias` above its own addresses.
    pub fn find(elf: &Elf, file_name: &str, bias: u64) -> Option<Result<Self, String>> {
        if elf.section(".PyRuntime").is_none() && !file_name.contains("python") {
            return None;
        }
        let names = [
            "_PyEval_EvalFrameDefault",
            "_PyRuntime",
            "PyCode_Type",
            "Py_Version",
            "Py_NewRef",
            "PyModule_Create2TraceRefs",
        ];
        let [eval, runtime, code_type, version, since_3_10, traces_references] =
            exports(elf, names)?;
        // A launcher can have a copy of the library's data, but not its code.
        eval?;
        let describe = || {
            let unknown = "it is not a final release of CPython 3.10 to 3.14";
            let version = match version {
                Some(address) => words(elf, address, 1).ok_or(unknown)?[0],
                None => since_3_10.map(|_| 0x030a_0000 | FINAL_RELEASE).ok_or(unknown)?,
            };
            let minor = (version >> 16) as u8;
            if version >> 24 != 3 || version & 0xff != FINAL_RELEASE || !(10..=14).contains(&minor)
            {
                return Err(unknown);
            }
            if traces_references.is_some() && minor < 13 {
                return Err("it is built with Py_TRACE_REFS, which changes every object");
            }
            let (runtime, code_type) =
                runtime.zip(code_type).ok_or("it does not export _PyRuntime")?;
            let layout = Layout::of(minor, |count| words(elf, runtime, count))?;
            let [runtime, code_type] =
                [runtime, code_type].map(|address| address.wrapping_add(bias));
            Ok(Self { minor, runtime, code_type, layout })
        };
        Some(describe().map_err(|why| format!("no Python frames from {file_name}: {why}")))
    }
}
