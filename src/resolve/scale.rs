//! Shares a thread's exact totals out among its samples.

/// What one sum of samples has to go by.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// The amount that was really seen.
    pub seen: u64,
    /// An estimate of the amount that it stands for.
    pub estimate: f64,
    pub samples: u64,
}

impl Claim {
    fn unseen(&self) -> f64 {
        (self.estimate - self.seen as f64).max(0.0)
    }

    /// Of the estimate. Few samples that each stand for much have the most.
    fn variance(&self) -> f64 {
        self.unseen() * self.estimate / self.samples.max(1) as f64
    }
}

/// Splits `total` into one whole share for each claim. They add up to it exactly.
///
/// Each keeps what was seen of it, and the rest goes by how far its estimate exceeds that. What the
/// estimates miss the total by is put down to them by their variances, since scaling all alike would
/// favour the surer ones. The ledger is read a moment after the samples, so the total can also fall
/// short of what was seen. Then all shrink alike.
pub fn apportion(total: u64, claims: &[Claim]) -> Vec<u64> {
    let by_seen: Vec<_> = claims.iter().map(|claim| claim.seen.max(1) as f64).collect();
    let Some(rest) = total.checked_sub(claims.iter().map(|claim| claim.seen).sum()) else {
        return divide(total, &by_seen);
    };
    let missed = rest as f64 - claims.iter().map(Claim::unseen).sum::<f64>();
    let variance: f64 = claims.iter().map(Claim::variance).sum();
    let corrected =
        |claim: &Claim| (claim.unseen() + missed * claim.variance() / variance).max(0.0);
    let by_unseen: Vec<_> = claims.iter().map(corrected).collect();
    let weights = if by_unseen.iter().any(|&weight| weight > 0.0) { by_unseen } else { by_seen };
    let shares = divide(rest, &weights).into_iter();
    shares.zip(claims).map(|(share, claim)| claim.seen + share).collect()
}

/// Splits `total` in proportion to the weights. Rounding the running sum, not each share, leaves
/// nothing over.
pub fn divide(total: u64, weights: &[f64]) -> Vec<u64> {
    let all: f64 = weights.iter().sum();
    let (mut shares, mut passed, mut given) = (Vec::with_capacity(weights.len()), 0.0, 0);
    for (index, weight) in weights.iter().enumerate() {
        passed += weight;
        let is_last = index + 1 == weights.len();
        let due = if is_last { total } else { (total as f64 * passed / all).round() as u64 };
        let due = due.clamp(given, total);
        shares.push(due - given);
        given = due;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn claim((seen, estimate): (u64, f64)) -> Claim {
        Claim { seen, estimate, samples: (estimate / 100.0) as u64 }
    }

    #[test]
    fn what_was_not_seen_goes_by_the_estimates() {
        let claims = [(10, 100.0), (30, 300.0)].map(claim);
        assert_eq!(apportion(400, &claims), [100, 300]);
        assert_eq!(apportion(220, &claims), [55, 165]);
        assert_eq!(apportion(20, &claims), [5, 15]);
    }

    #[test]
    fn coarse_samples_get_their_share_on_average_beside_fine_ones() {
        // A quarter of the time yields 16 samples, and the rest 6 on average, by Poisson's law.
        let (mut chance, mut mean) = ((-6.0f64).exp(), 0.0);
        for samples in 1..40u32 {
            chance *= 6.0 / f64::from(samples);
            let estimate = 8000.0 * f64::from(samples);
            let coarse = Claim { seen: 0, estimate, samples: samples.into() };
            let fine = Claim { seen: 0, estimate: 16_000.0, samples: 16 };
            mean += chance * apportion(64_000, &[coarse, fine])[0] as f64 / 64_000.0;
        }
        assert!((mean - 0.75).abs() < 0.012, "{mean}");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_shares_add_up_and_none_is_less_than_was_seen(
            total in 0u64..1 << 60,
            claims in prop::collection::vec((0u64..1 << 56, 0.0..1e18).prop_map(claim), 1..20),
        ) {
            let shares = apportion(total, &claims);
            prop_assert_eq!(shares.iter().sum::<u64>(), total);
            if total >= claims.iter().map(|claim| claim.seen).sum() {
                prop_assert!(shares.iter().zip(&claims).all(|(&share, claim)| share >= claim.seen));
            }
        }
    }
}
