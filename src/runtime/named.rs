//! Functions that a walker describes by plain texts.

use super::{Code, CodeRecord};
use crate::model::{Name, Symbol};

/// How much is read of a name or a path.
pub const TEXT_BYTES: usize = super::python::c::code_limit::CODE_TEXT_BYTES.0 as usize;

/// A function whose positions are its lines.
#[derive(Debug, PartialEq)]
pub struct Named {
    pub name: Name,
    pub file: Option<Name>,
    /// For a frame without a position.
    pub line: Option<u32>,
}

impl Code for Named {
    fn symbols(&self, position: i32) -> Vec<Symbol> {
        let line = u32::try_from(position).ok().filter(|&line| line > 0).or(self.line);
        vec![Symbol { name: self.name.clone(), file: self.file.clone(), line }]
    }
}

impl CodeRecord {
    /// What `copy_text` has left, in UTF-8 and up to any NUL. What is cut off reads `…`.
    pub(super) fn text(&self, index: usize) -> Option<Name> {
        let (size, all) = (self.words[index], &self.texts[index]);
        let bytes =
            Some(&all[..size.min(all.len() as u64) as usize]).filter(|it| !it.is_empty())?;
        let is_cut = size > bytes.len() as u64;
        Some(match is_cut && !bytes.contains(&0) {
            true => Name::from_bytes(&[bytes, "…".as_bytes()].concat()),
            false => Name::from_c_field(bytes),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_ends_at_its_size_or_a_nul_and_says_if_it_was_cut() {
        let text = |size, bytes: &[u8]| {
            let texts = [bytes.to_vec(), Vec::new(), Vec::new()];
            let record = CodeRecord { words: [size, 0, 0, 0], texts, table: Vec::new() };
            record.text(0).map(|name| name.to_string())
        };
        assert_eq!(text(0, b"stale"), None);
        assert_eq!(text(3, b"napstale").unwrap(), "nap");
        assert_eq!(text(u64::MAX, b"long").unwrap(), "long…");
        assert_eq!(text(900, b"class@anonymous\0/srv").unwrap(), "class@anonymous");
    }
}
