//! The perf.data writer and reader.

use crate::model::{Header, Update};
use std::fs::File;
use std::path::Path;

/// Writes a recording. The file is whole after `new` and after every drain.
pub struct Writer;

impl Writer {
    pub fn new(_file: File, _header: &Header) -> std::io::Result<Self> {
        todo!()
    }
    pub fn write(&mut self, _update: Update) -> std::io::Result<()> {
        todo!()
    }
    /// Returns the file's size.
    pub fn finish(self) -> std::io::Result<u64> {
        todo!()
    }
}

/// Reads a recording as a stream. Equal stacks, threads and objects share one `Arc`.
pub struct Reader;

impl Reader {
    pub fn open(_path: &Path) -> anyhow::Result<Self> {
        todo!()
    }
    pub fn header(&self) -> &Header {
        todo!()
    }
}

impl Iterator for Reader {
    type Item = anyhow::Result<Update>;
    fn next(&mut self) -> Option<Self::Item> {
        todo!()
    }
}
