//! A census as postcard stores it. As in `stored`, these types are the file format.
//!
//! A crowd that stays as it is has the same bytes in every period, which history compresses away.

use super::stored::Id;
use crate::model::TaskState;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Census {
    pub pid: u32,
    pub cgroup: Id,
    pub span: u64,
    pub spacing: u64,
    pub is_settled: bool,
    pub crowds: Vec<Crowd>,
}

#[derive(Serialize, Deserialize)]
pub struct Crowd {
    pub kind: Id,
    pub stack: Id,
    /// A position in [`STATES`]. A reader takes any beyond it for the first.
    pub state: u8,
    pub object: Option<Id>,
    pub mean: u64,
    pub first: u64,
    pub last: u64,
    pub oldest: u64,
}

pub const STATES: [TaskState; 4] =
    [TaskState::Parked, TaskState::Runnable, TaskState::Running, TaskState::InCall];
