//! One figure, measured once in each round.

use std::fmt;

#[derive(Clone, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn push(&mut self, value: f64) {
        self.0.push(value);
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub fn median(&self) -> f64 {
        let (sorted, last) = (self.sorted(), self.0.len() - 1);
        sorted[last / 2].midpoint(sorted[last.div_ceil(2)])
    }

    /// The difference within each round, in which the machine's drift cancels.
    pub fn minus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a - b).collect())
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a + b).collect())
    }

    /// The ratio within each round.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect())
    }
}

/// The median, and its 95% confidence interval by order statistics. With fewer than nine rounds,
/// that is the whole range.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sorted, last, median) = (self.sorted(), self.0.len() - 1, self.median());
        let digits = f.precision().unwrap_or(2);
        let count = sorted.len() as f64;
        let outside = ((count + 1.0) / 2.0 - 0.98 * count.sqrt() - 1.0).max(0.0) as usize;
        let (low, high) = (sorted[outside], sorted[last - outside]);
        write!(f, "{median:.digits$} ({low:.digits$} to {high:.digits$})")
    }
}
