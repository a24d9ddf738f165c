//! Reads many small ranges of a process at once. Any call can hang on its mmap lock.

use crate::model::Pid;

/// `IOV_MAX`.
const RANGES_AT_ONCE: usize = 1024;

/// An address and a size.
pub type Extent = (u64, usize);

pub trait Memory {
    /// The bytes of all extents, one after another. `None` unless all can be read.
    fn gather(&self, extents: &[Extent]) -> Option<Vec<u8>>;

    fn bytes(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.gather(&[(address, size)])
    }

    fn word(&self, address: u64) -> Option<u64> {
        word_at(&self.bytes(address, 8)?, 0)
    }
}

pub fn word_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

impl Memory for Pid {
    fn gather(&self, extents: &[Extent]) -> Option<Vec<u8>> {
        let size = |extents: &[Extent]| extents.iter().map(|extent| extent.1).sum();
        let mut bytes = vec![0u8; size(extents)];
        let mut rest = &mut bytes[..];
        for extents in extents.chunks(RANGES_AT_ONCE) {
            let into = rest.split_off_mut(..size(extents))?;
            let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
            let as_iovec =
                |&(at, iov_len): &Extent| libc::iovec { iov_base: at as *mut _, iov_len };
            let remote: Vec<_> = extents.iter().map(as_iovec).collect();
            // SAFETY: the kernel writes to `into` alone, and checks the remote ranges itself.
            let read = unsafe {
                libc::process_vm_readv(
                    self.0 as i32,
                    &local,
                    1,
                    remote.as_ptr(),
                    remote.len() as _,
                    0,
                )
            };
            if usize::try_from(read) != Ok(into.len()) {
                return None;
            }
        }
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_extents_is_read_whole_or_not_at_all() {
        let (own, numbers) = (Pid(std::process::id()), Vec::from_iter(0..3000u64));
        let backwards =
            numbers.iter().rev().map(|it| (std::ptr::from_ref(it).expose_provenance() as u64, 8));
        let mut extents: Vec<_> = backwards.collect();
        assert!(words(&own.gather(&extents).unwrap()).eq((0..3000).rev()));
        extents[2000].0 = 8;
        assert_eq!(own.gather(&extents), None);
    }
}
