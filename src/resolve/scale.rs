//! Shares a thread's exact totals out among its sampled waits.

/// Splits `total` into one whole share per item, which add up to it exactly.
///
/// Each item has an amount that was really seen and an estimate of what it stands for. It keeps
/// the first, and what was not seen goes by how far the estimate exceeds it. The ledger is read a
/// moment after the samples, so the total can also fall short, and then all shrink alike.
pub fn apportion(total: u64, items: &[(u64, f64)]) -> Vec<u64> {
    let seen: u64 = items.iter().map(|&(seen, _)| seen).sum();
    let keep = total >= seen;
    let unseen = |&(seen, estimate): &(u64, f64)| (estimate - seen as f64).max(0.0);
    let by_unseen = keep && items.iter().any(|item| unseen(item) > 0.0);
    let weight = |item: &(u64, f64)| if by_unseen { unseen(item) } else { item.0.max(1) as f64 };
    let rest = if keep { total - seen } else { total };

    // Rounding the running sum, not each share, leaves nothing over.
    let all: f64 = items.iter().map(weight).sum();
    let (mut passed, mut given) = (0.0, 0);
    let shares = items.iter().enumerate().map(|(index, item)| {
        passed += weight(item);
        let due = ((rest as f64 * passed / all).round() as u64).clamp(given, rest);
        let due = if index + 1 == items.len() { rest } else { due };
        due - std::mem::replace(&mut given, due) + if keep { item.0 } else { 0 }
    });
    shares.collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn what_was_not_seen_goes_by_the_estimates() {
        assert_eq!(apportion(400, &[(10, 100.0), (30, 300.0)]), [100, 300]);
        assert_eq!(apportion(220, &[(10, 100.0), (30, 300.0)]), [55, 165]);
        assert_eq!(apportion(20, &[(10, 100.0), (30, 300.0)]), [5, 15]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_shares_add_up_and_none_is_less_than_was_seen(
            total in 0u64..1 << 60,
            items in prop::collection::vec((0u64..1 << 56, 0.0..1e18), 1..20),
        ) {
            let shares = apportion(total, &items);
            prop_assert_eq!(shares.iter().sum::<u64>(), total);
            if total >= items.iter().map(|item| item.0).sum() {
                prop_assert!(shares.iter().zip(&items).all(|(&share, item)| share >= item.0));
            }
        }
    }
}
