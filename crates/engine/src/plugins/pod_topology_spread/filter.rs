use super::{Rule, fully_labelled, rules};
use crate::model::{Model, NodeId, NodeSet};
use crate::pipeline::{Events, Faults, Filter, Filtering, Reads, Subject, Without};
use crate::{Name, WhenUnsatisfiable};

const SKEWED: usize = 0;
const UNLABELLED: usize = 1;

pub(crate) fn filter<'a>(pod: &Subject<'a>) -> Filtering<'a> {
    let rules = rules(pod, WhenUnsatisfiable::DoNotSchedule);
    if rules.is_empty() {
        return Filtering::Skip;
    }
    let labelled = fully_labelled(pod, &rules);
    let limits = rules.into_iter().map(|rule| Limit::new(pod, rule, labelled.clone())).collect();
    Filtering::run(Spread { model: pod.model, limits })
}

struct Limit<'a> {
    rule: Rule<'a>,
    included: NodeSet,
    by_domain: Vec<i32>,
    /// The count in the emptiest domain, or 0 while there are too few domains.
    fewest: i32,
    /// 1 if the incoming pod matches its own selector.
    own: i32,
}

impl<'a> Limit<'a> {
    fn new(pod: &Subject, rule: Rule<'a>, labelled: NodeSet) -> Self {
        let included = rule.included(pod, labelled);
        let by_domain = rule.count_by_domain(pod, &included);
        let (domains, in_use) = rule.domains_of(&included);
        let counts = by_domain.iter().zip(in_use).filter_map(|(count, in_use)| in_use.then_some(*count));
        let fewest = counts.min().filter(|_| domains as i64 >= rule.constraint.min_domains.into()).unwrap_or(0);
        let own = rule.clause.matches(&pod.model.catalog, pod.template).into();
        Self { rule, included, by_domain, fewest, own }
    }

    fn allows(&self, count: i32) -> bool {
        count + self.own - self.fewest.min(count) <= self.rule.constraint.max_skew
    }

    fn check(&self, model: &Model, node: NodeId, without: &Without) -> Faults {
        if !self.rule.label.labelled.contains(node) {
            return Faults::of(UNLABELLED);
        }
        let was_counted = |pod: &&usize| {
            self.rule.counts_pods
                && self.included.contains(node)
                && !model.pods[**pod].record.pod.terminating
                && self.rule.clause.matches(&model.catalog, model.template(**pod))
        };
        let gone = without.pods().iter().filter(was_counted).count() as i32;
        Faults::unless(self.allows(self.by_domain[self.rule.label.domain(node)] - gone))
    }
}

struct Spread<'a> {
    model: &'a Model,
    limits: Vec<Limit<'a>>,
}

impl Filter for Spread<'_> {
    fn reads(&self) -> Reads {
        Reads::Cluster
    }

    fn check(&self, node: NodeId, without: &Without) -> Faults {
        self.limits.iter().map(|it| it.check(self.model, node, without)).find(|it| !it.is_none()).unwrap_or_default()
    }

    fn sweep(&self, nodes: &mut NodeSet) {
        for limit in &self.limits {
            nodes.intersect(&limit.rule.label.labelled);
            let allowed: Vec<bool> = limit.by_domain.iter().map(|count| limit.allows(*count)).collect();
            limit.rule.label.retain_domains(&allowed, nodes);
        }
    }

    fn wake_on(&self) -> Events {
        Events::POD_LEFT | Events::POD_ADDED
    }

    fn reason(&self, reason: usize) -> Name {
        Name::new_static(match reason {
            UNLABELLED => "node(s) didn't match pod topology spread constraints (missing required label)",
            _ => "node(s) didn't match pod topology spread constraints",
        })
    }

    fn detail(&self, node: NodeId) -> String {
        let broken = self.limits.iter().find(|limit| !limit.check(self.model, node, Without::NOBODY).is_none());
        broken.map_or_else(String::new, |Limit { rule, by_domain, fewest, own, .. }| {
            let (key, max_skew) = (&rule.constraint.topology_key, rule.constraint.max_skew);
            let Some(value) = rule.label.value(node) else { return format!("has no label {key}") };
            let count = by_domain[rule.label.domain(node)] + own;
            format!("{key}={value} would have {count} matching pods against a minimum of {fewest}, and maxSkew is {max_skew}")
        })
    }

    fn eviction_could_help(&self, faults: Faults) -> bool {
        faults == Faults::of(SKEWED)
    }
}
