//! What the metrics say of incidents.

use crate::daemon::incidents::{Incident, List};

/// How many open incidents have a series. The oldest come first, so that no alert is cut short.
const MAX_SERIES: usize = 100;

#[derive(Clone, Default)]
pub struct Figures {
    pub opened: u64,
    pub open: usize,
    pub shown: Vec<Incident>,
}

impl Figures {
    pub fn of(list: &List) -> Self {
        let open = || list.all().iter().filter(|incident| incident.is_open());
        let shown = open().take(MAX_SERIES).cloned().collect();
        Self { opened: list.opened, open: open().count(), shown }
    }
}
