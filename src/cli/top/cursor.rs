//! The choice in one of `top`'s lists.

use ratatui::widgets::TableState;

/// A choice in a list that is sorted anew for each picture. It stays with its item.
#[derive(Default)]
pub struct Cursor {
    pub state: TableState,
    /// `None` until a key has moved it: it then stays at the top.
    key: Option<String>,
    steps: Option<isize>,
}

impl Cursor {
    /// Moves it by so many items, at the next picture.
    pub fn step(&mut self, steps: isize) {
        self.steps = Some(steps);
    }

    /// The item that it stays with.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// Applies the keys since the last picture to a list, and returns the chosen index.
    pub fn settle(&mut self, keys: &[&str]) -> Option<usize> {
        let last = keys.len().checked_sub(1)?;
        let at = self.key.as_ref().map_or(0, |key| {
            let found = keys.iter().position(|other| other == key);
            found.or(self.state.selected()).unwrap_or(0)
        });
        let at = at.min(last).saturating_add_signed(self.steps.unwrap_or(0)).min(last);
        if self.steps.take().is_some() {
            self.key = Some(keys[at].to_owned());
        }
        self.state.select(Some(at));
        Some(at)
    }
}
