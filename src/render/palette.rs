//! The colour of each reason, the same in every picture.

use crate::analysis::Reason;
use std::fmt;

/// Red, green and blue. It prints as CSS does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colour(pub [u8; 3]);

impl Colour {
    pub const WHITE: Self = Self([0xff; 3]);
    /// For time that no one reason accounts for.
    pub const MIXED: Self = Self([0xc3, 0xc9, 0xd4]);

    /// Waits for other threads are warm, I/O is blue and green, and waits for a CPU are violet.
    /// Black text is legible on each.
    pub fn of(reason: Reason) -> Self {
        let [_, red, green, blue] = u32::to_be_bytes(match reason {
            Reason::Lock => 0xf2756b,
            Reason::Gil => 0xf59ab8,
            Reason::Condvar => 0xf5a85a,
            Reason::Disk => 0x5ea4f2,
            Reason::Pagefault => 0x93b4e0,
            Reason::Network => 0x4fc7b0,
            Reason::Pipe => 0x6ad0e6,
            Reason::Poll => 0x93cf7c,
            Reason::Sleep => 0xe8d36a,
            Reason::Child => 0xc9b08a,
            Reason::Runqueue => 0xb49cf5,
            Reason::Preempted => 0x9588ee,
            Reason::Throttled => 0xde7fe0,
            Reason::Stopped => 0xc4866e,
            Reason::Other => 0xa3abb8,
            Reason::Running => 0xc8f04a,
        });
        Self([red, green, blue])
    }

    /// This colour, moved towards another by a share from 0 to 1.
    pub fn towards(self, other: Self, share: f64) -> Self {
        let mix = |from: u8, to: u8| f64::from(from) * (1.0 - share) + f64::from(to) * share;
        Self(std::array::from_fn(|at| mix(self.0[at], other.0[at]).round() as u8))
    }

    /// The nearest of a 256-colour terminal's cube.
    pub fn indexed(self) -> u8 {
        let level = |value: u8| value.saturating_sub(35) / 40;
        16 + 36 * level(self.0[0]) + 6 * level(self.0[1]) + level(self.0[2])
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:02x}{:02x}{:02x}", self.0[0], self.0[1], self.0[2])
    }
}
