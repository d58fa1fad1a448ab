//! Which replica should own which cluster. Every replica works this out alike, and acts on its own part.

/// Gives each cluster a replica, by index, so that loads differ by at most one and as few clusters as possible move.
///
/// `owners` has each cluster's present owner, if that is one of the `replicas`. With no replicas it gives nothing.
pub(crate) fn assign(owners: &[Option<usize>], replicas: usize) -> Vec<usize> {
    if replicas == 0 {
        return Vec::new();
    }
    let mut owned = vec![0_usize; replicas];
    owners.iter().flatten().for_each(|&owner| owned[owner] += 1);

    // If the clusters do not divide evenly, the replicas that own most get the extra ones, so that fewer move.
    let mut by_load: Vec<usize> = (0..replicas).collect();
    by_load.sort_by_key(|&replica| std::cmp::Reverse(owned[replica]));
    let mut room = vec![owners.len() / replicas; replicas];
    by_load[..owners.len() % replicas].iter().for_each(|&replica| room[replica] += 1);

    let mut stay = |owner: usize| room[owner].checked_sub(1).map(|left| room[owner] = left).is_some();
    let kept: Vec<_> = owners.iter().map(|owner| owner.filter(|&owner| stay(owner))).collect();
    let mut vacancies = (0..replicas).flat_map(|replica| std::iter::repeat_n(replica, room[replica]));
    kept.into_iter().filter_map(|owner| owner.or_else(|| vacancies.next())).collect()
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
            let owners: Vec<_> =
                (0..random.usize(..20)).map(|_| Some(random.usize(..=replicas)).filter(|&it| it < replicas)).collect();
            let plan = assign(&owners, replicas);
            assert_eq!(plan.len(), owners.len());
            let loads = || (0..replicas).map(|replica| plan.iter().filter(|&&it| it == replica).count());
            assert!(loads().max().unwrap() - loads().min().unwrap() <= 1, "{owners:?} gave {plan:?}");
            assert_eq!(assign(&plan.iter().copied().map(Some).collect::<Vec<_>>(), replicas), plan);
        }
    }
}
