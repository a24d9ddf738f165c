//! Numbers and texts in a JVM's memory, and in HotSpot's compressed streams.

use crate::runtime::Read;
use std::cell::Cell;

/// A process's memory. An address is given as a base and an offset, whose sum may wrap.
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub Read<'a>);

impl Memory<'_> {
    /// Exactly so many bytes.
    pub fn bytes(self, address: u64, size: usize) -> Option<Vec<u8>> {
        Some((self.0)(address, size)).filter(|bytes| bytes.len() == size)
    }

    fn array<const N: usize>(self, base: u64, offset: impl Into<u64>) -> Option<[u8; N]> {
        (self.0)(base.wrapping_add(offset.into()), N).try_into().ok()
    }

    pub fn word(self, address: u64) -> Option<u64> {
        self.u64(address, 0u8)
    }

    pub fn u64(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.array(base, offset).map(u64::from_le_bytes)
    }

    /// One that is not null.
    pub fn pointer(self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.u64(base, offset).filter(|&address| address != 0)
    }

    pub fn u32(self, base: u64, offset: impl Into<u64>) -> Option<u32> {
        self.array(base, offset).map(u32::from_le_bytes)
    }

    pub fn u16(self, base: u64, offset: impl Into<u64>) -> Option<u16> {
        self.array(base, offset).map(u16::from_le_bytes)
    }

    pub fn u8(self, base: u64, offset: impl Into<u64>) -> Option<u8> {
        self.array(base, offset).map(u8::from_le_bytes)
    }

    /// A C string, cut at 128 bytes.
    pub fn text(self, address: u64) -> Option<String> {
        let bytes = (self.0)(address, 128);
        let text = bytes.split(|&byte| byte == 0).next().filter(|_| !bytes.is_empty())?;
        Some(String::from_utf8_lossy(text).into_owned())
    }
}

/// Reads nothing once so many reads have been made. Lists that lead in circles are bounded one by
/// one, but can lie inside each other.
pub fn rationed<'a>(read: Read<'a>, left: &'a Cell<u32>) -> impl Fn(u64, usize) -> Vec<u8> + 'a {
    move |address, size| match left.replace(left.get().saturating_sub(1)) {
        0 => Vec::new(),
        _ => read(address, size),
    }
}

/// Bytes, and numbers in UNSIGNED5.
pub struct Stream<'a> {
    pub bytes: &'a [u8],
    /// What has been added to each byte of a number. Since Java 20, none is zero.
    pub bias: u16,
}

impl Stream<'_> {
    pub fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    pub fn number(&mut self) -> Option<u32> {
        let mut number = 0u32;
        for index in 0..5 {
            let byte = self.byte()?;
            let digit = u32::from(byte).checked_sub(self.bias.into())?;
            number = number.wrapping_add(digit << (6 * index));
            if byte < 192 {
                break;
            }
        }
        Some(number)
    }

    pub fn signed(&mut self) -> Option<i32> {
        self.number().map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }
}
