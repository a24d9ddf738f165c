//! Names and lines of methods, from what either walker has read of them.

use super::c::{self, java_code};
use super::memory::Stream;
use crate::model::{Name, Symbol};
use crate::runtime::{Code, CodeRecord};

pub const NO_BYTECODE: i32 = c::java_fact::NO_BYTECODE.0 as i32;

// SAFETY: it is `repr(C)` and made of integers alone, so any bytes are a value.
unsafe impl plain::Plain for c::scope_head {}

/// A method, as it lies in memory.
pub struct Method<'a> {
    pub class: &'a [u8],
    pub name: &'a [u8],
    pub file: &'a [u8],
    /// Its compressed line table, and whatever follows that.
    pub lines: &'a [u8],
}

/// What stands in one frame.
pub enum Methods {
    /// With the first bytecode of each line.
    Interpreted(Symbol, Box<[(i32, u32)]>),
    /// Innermost first.
    Compiled(Vec<Symbol>),
    /// No method: the heap was collected during this wait.
    Collection,
}

fn marker(name: &str) -> Symbol {
    Symbol { name: name.into(), file: None, line: None }
}

/// Stands for methods that could not be read.
pub fn unknown() -> Symbol {
    marker("[unknown]")
}

/// Names in class files are UTF-16 in the form of UTF-8, so a character can take two sequences.
fn decode(mut bytes: &[u8]) -> String {
    let units = std::iter::from_fn(|| {
        let first = u16::from(*bytes.split_off_first()?);
        let (start, more) = match first {
            ..0xc0 => (first, 0),
            0xc0..0xe0 => (first & 0x1f, 1),
            _ => (first & 0xf, 2),
        };
        let rest = bytes.split_off(..more)?;
        Some(rest.iter().fold(start, |unit, &byte| unit << 6 | u16::from(byte & 0x3f)))
    });
    char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

/// `None` if the table is cut short.
pub fn line_table(bytes: &[u8], bias: u16) -> Option<Box<[(i32, u32)]>> {
    let (mut stream, mut lines) = (Stream { bytes, bias }, Vec::new());
    let (mut bytecode, mut line) = (0i32, 0u32);
    loop {
        let (further, later) = match stream.byte()? {
            0 => return Some(lines.into()),
            0xff => (stream.signed()?, stream.signed()?),
            both => ((both >> 3).into(), (both & 7).into()),
        };
        (bytecode, line) = (bytecode.wrapping_add(further), line.wrapping_add_signed(later));
        lines.push((bytecode, line));
    }
}

/// The entries are in any order. Of two for one bytecode, this takes the one that HotSpot does.
fn line_at(lines: &[(i32, u32)], bytecode: i32) -> Option<u32> {
    // A synchronized method takes its lock at -1.
    let bytecode = (bytecode != NO_BYTECODE).then_some(bytecode.max(0))?;
    let before = || lines.iter().filter(|entry| entry.0 < bytecode).max_by_key(|entry| entry.0);
    lines.iter().find(|entry| entry.0 == bytecode).or_else(before).map(|entry| entry.1)
}

impl Method<'_> {
    fn symbol(&self, line: Option<u32>) -> Symbol {
        let class = decode(self.class).replace('/', ".");
        // A hidden class, such as a lambda's, has its address in its name.
        let class = class.split_once("+0x").map_or(&*class, |(name, _)| name);
        let name = format!("{class}.{}", decode(self.name));
        let file = (!self.file.is_empty()).then(|| Name::from(&*decode(self.file)));
        Symbol { name: name.as_str().into(), file, line }
    }

    pub fn at(&self, bytecode: i32, bias: u16) -> Symbol {
        self.symbol(line_table(self.lines, bias).and_then(|lines| line_at(&lines, bytecode)))
    }

    pub fn interpreted(&self, bias: u16) -> Methods {
        Methods::Interpreted(self.symbol(None), line_table(self.lines, bias).unwrap_or_default())
    }
}

/// The methods in a code record's table, each with the index of its bytecode.
fn scopes(mut table: &[u8]) -> impl Iterator<Item = (Method<'_>, i32)> {
    std::iter::from_fn(move || {
        let mut head = c::scope_head::default();
        plain::copy_from_bytes(&mut head, table.split_off(..size_of::<c::scope_head>())?).ok()?;
        let sizes = head.sizes.map(usize::from);
        let [class, name, file, lines] = sizes.map(|size| table.split_off(..size));
        let padding = sizes.iter().sum::<usize>().wrapping_neg() % 4;
        table = table.get(padding..).unwrap_or_default();
        Some((Method { class: class?, name: name?, file: file?, lines: lines? }, head.bytecode))
    })
}

impl Methods {
    pub fn from_record(record: &CodeRecord, bias: u16) -> Self {
        let (kind, mut scopes) = (java_code(record.words[0] as u32), scopes(&record.table));
        if kind == java_code::CODE_COLLECTION {
            return Self::Collection;
        }
        if kind == java_code::CODE_INTERPRETED
            && let Some((method, _)) = scopes.next()
        {
            return method.interpreted(bias);
        }
        let mut symbols: Vec<_> = scopes.map(|(method, at)| method.at(at, bias)).collect();
        symbols.extend((kind != java_code::CODE_COMPILED || symbols.is_empty()).then(unknown));
        Self::Compiled(symbols)
    }
}

impl Code for Methods {
    fn symbols(&self, position: i32) -> Vec<Symbol> {
        match self {
            Self::Interpreted(symbol, lines) => {
                vec![Symbol { line: line_at(lines, position), ..symbol.clone() }]
            }
            Self::Compiled(symbols) => symbols.clone(),
            Self::Collection => vec![marker("[garbage collection]")],
        }
    }

    /// A thread that sleeps for a reason of its own is not held up by a collection.
    fn only_with(&self) -> Option<&'static str> {
        matches!(self, Self::Collection).then_some("SafepointSynchronize::block")
    }
}
