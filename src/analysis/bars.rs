//! How much waiting is worth an alarm. What a wait is, and whose fault, rests on no bar.

use std::time::Duration;

/// Clients are kept waiting if this many are on average, and one for this long. Either will do.
pub const CLIENTS: [(f64, Duration); 2] =
    [(0.5, Duration::from_millis(50)), (0.2, Duration::from_millis(200))];

/// That must hold at this share of the looks, or one must wait for this long. Less is a hiccup.
pub const PERSISTENCE: (f64, Duration) = (0.25, Duration::from_secs(1));

/// Clients that are kept waiting for this long on end count, however long the recording is.
pub const EPISODE: Duration = Duration::from_secs(5);
/// An event loop without clients is held up if it is owed this many replies at a time.
pub const CALLS: f64 = 1.5;

/// A stall takes this share of the recording, and of its threads' time.
pub const STALL: f64 = 0.1;
/// Threads that are idle for this share of their time have room to spare. Where their clients are
/// seen not to wait, the second is enough.
pub const SPARE: f64 = 0.5;
pub const SPARE_IF_ANSWERING: f64 = 0.25;
/// One wait of this length is a stall by itself.
pub const LONG_WAIT: Duration = Duration::from_millis(100);
/// A cgroup at its memory limit thrashes if it reads this many evicted pages again in a second.
pub const REFAULTS: f64 = 100.0;
/// That is an alarm by itself if it takes this share of the time in which threads are not idle.
pub const THRASHING: f64 = 0.5;
