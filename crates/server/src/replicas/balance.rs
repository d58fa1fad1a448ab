//! Which replica should hold which cluster. Every replica works this out alike, and acts on its own part.

/// Gives each cluster a replica, by index, so that loads differ by at most one and as few clusters as possible move.
///
/// `holders` has each cluster's present holder, if that is one of the `replicas`. With no replicas it gives nothing.
pub(super) fn assign(holders: &[Option<usize>], replicas: usize) -> Vec<usize> {
    if replicas == 0 {
        return Vec::new();
    }
    let mut held = vec![0_usize; replicas];
    holders.iter().flatten().for_each(|&holder| held[holder] += 1);

    // The odd clusters stay with those who hold most.
    let mut by_load: Vec<usize> = (0..replicas).collect();
    by_load.sort_by_key(|&replica| std::cmp::Reverse(held[replica]));
    let mut room = vec![holders.len() / replicas; replicas];
    by_load[..holders.len() % replicas].iter().for_each(|&replica| room[replica] += 1);

    let mut stay = |holder: usize| room[holder].checked_sub(1).map(|left| room[holder] = left).is_some();
    let kept: Vec<_> = holders.iter().map(|holder| holder.filter(|&holder| stay(holder))).collect();
    let mut vacancies = (0..replicas).flat_map(|replica| std::iter::repeat_n(replica, room[replica]));
    kept.into_iter().filter_map(|holder| holder.or_else(|| vacancies.next())).collect()
}

#[cfg(test)]
mod tests {
    use super::assign;

    #[test]
    fn a_new_replica_takes_its_share_and_nothing_else_moves() {
        assert_eq!(assign(&[Some(0), Some(1), Some(0), Some(1)], 3), [0, 1, 0, 2]);
    }

    #[test]
    fn a_lone_cluster_stays_where_it_is() {
        assert_eq!(assign(&[Some(2)], 3), [2]);
    }

    #[test]
    fn any_start_is_balanced_in_one_step_and_then_stays() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2_000 {
            let replicas = random.usize(1..6);
            let holders: Vec<_> =
                (0..random.usize(..20)).map(|_| Some(random.usize(..=replicas)).filter(|&it| it < replicas)).collect();
            let plan = assign(&holders, replicas);
            assert_eq!(plan.len(), holders.len());
            let loads = || (0..replicas).map(|replica| plan.iter().filter(|&&it| it == replica).count());
            assert!(loads().max().unwrap() - loads().min().unwrap() <= 1, "{holders:?} gave {plan:?}");
            assert_eq!(assign(&plan.iter().copied().map(Some).collect::<Vec<_>>(), replicas), plan);
        }
    }
}
