//! What the fuzz targets do with a process that has tasks.

use super::Host;
use super::memory::{Extent, Memory};
use super::roster::Roster;
use super::sampler::look;
use crate::capture::now;
use crate::model::{Mapping, Pid};
use crate::runtime::Read;
use crate::symbols::Binary;
use std::sync::{Arc, Mutex};

struct Through<'a>(Read<'a>);

impl Memory for Through<'_> {
    fn gather(&self, extents: &[Extent]) -> Option<Vec<u8>> {
        let whole = |&(at, size): &Extent| Some(self.0(at, size)).filter(|it| it.len() == size);
        Some(extents.iter().map(whole).collect::<Option<Vec<_>>>()?.concat())
    }
}

/// Looks twice, so that the second look meets the marks of the first. Returns how many frames,
/// places and objects it has found.
pub fn sample(binary: &Arc<Binary>, mapping: &Arc<Mapping>, read: Read) -> [usize; 3] {
    let Some(host) = Host::of(Pid(1), now(), binary, mapping) else { return [0; 3] };
    let (memory, roster) = (Through(read), Arc::new(Mutex::new(Roster::new(host.since))));
    let _ = look(&host, &memory, None, &roster)
        .and_then(|list| look(&host, &memory, Some(list), &roster));
    let counts = roster.lock().unwrap().take(now()).map(|tally| tally.counts).unwrap_or_default();
    let spots = || counts.iter().map(|count| &count.spot);
    let objects = spots().filter(|spot| spot.object.is_some()).count();
    [spots().map(|spot| spot.stack.user.len()).sum(), counts.len(), objects]
}
