//! The tables of `get queues`.

use std::io;

use berth_client::v1;

use crate::output::{self, Out, Table, text};

/// A cell that a queue's first row has filled. An empty one would show a dash.
const BLANK: &str = " ";

/// One row for each queue and resource. Node labels and obstacles are too long for a row, so they follow the table.
pub(super) fn write(out: &mut Out, queues: &[v1::Queue]) -> io::Result<()> {
    let mut table =
        Table::new(["QUEUE", "WEIGHT", "RESOURCE", "RESERVED", "DESERVED", "LIMIT", "USED", "SHARE", "WAITING"]);
    let (mut node_kinds, mut obstacles) = (Vec::new(), Vec::new());
    for queue in queues {
        let Some(status) = &queue.status else { continue };
        let mut identity = ["  ".repeat(status.depth as usize) + &queue.name, status.effective_weight.to_string()];
        let mut jobs = (status.waiting_jobs > 0).then(|| text::plural(status.waiting_jobs, "job"));
        if status.resources.is_empty() {
            let waiting = jobs.take().unwrap_or_default();
            table.row(identity.iter().map(String::as_str).chain([""; 6]).chain([waiting.as_str()]));
        }
        for resource in &status.resources {
            let amount = |quantity: &str| amount(&resource.name, quantity);
            let limit = if resource.limit.is_empty() { "-".into() } else { amount(&resource.limit) };
            let waiting = amount(&resource.waiting) + &jobs.take().map(|it| format!(" ({it})")).unwrap_or_default();
            let cells = [
                resource.name.clone() + &footnote(&mut node_kinds, resource),
                amount(&resource.reserved),
                amount(&resource.deserved),
                limit,
                amount(&resource.used),
                amount(&resource.share),
                waiting,
            ];
            table.row(std::mem::replace(&mut identity, [BLANK.into(), BLANK.into()]).into_iter().chain(cells));
        }
        // The queues below one with an obstacle repeat it.
        if !status.obstacle.is_empty() && !obstacles.contains(&status.obstacle) {
            obstacles.push(status.obstacle.clone());
        }
    }
    table.write_or_note(out, "queues")?;

    let footnotes = node_kinds.iter().zip(1..).map(|(labels, number)| format!("[{number}] on nodes with {labels}"));
    let notes: Vec<_> = footnotes.chain(queues.iter().filter_map(fleet_limit)).chain(obstacles).collect();
    if !notes.is_empty() {
        output::line(out, "")?;
    }
    notes.iter().try_for_each(|note| output::line(out, note))?;
    write_budgets(out, queues)
}

fn fleet_limit(queue: &v1::Queue) -> Option<String> {
    let limits = queue.spec.iter().flat_map(|spec| &spec.fleet_limit);
    let mut limits: Vec<_> = limits.map(|(resource, most)| format!("{} {resource}", amount(resource, most))).collect();
    limits.sort_unstable();
    (!limits.is_empty())
        .then(|| format!("Queue {} may have {} in all clusters together.", queue.name, limits.join(", ")))
}

fn write_budgets(out: &mut Out, queues: &[v1::Queue]) -> io::Result<()> {
    let of = |queue: &v1::Queue| queue.status.iter().flat_map(|status| status.budgets.clone()).collect::<Vec<_>>();
    let budgets: Vec<_> = queues.iter().flat_map(|queue| of(queue).into_iter().map(move |it| (queue, it))).collect();
    if budgets.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["BUDGET OF", "RESOURCE", "HOURS", "USED", "PERIOD", "RENEWS", "STATE"]);
    for (queue, status) in budgets {
        let budget = status.budget.unwrap_or_default();
        let state = match (status.spent, budget.when_spent()) {
            (false, _) => "",
            (true, v1::WhenSpent::Borrow) => "spent: jobs only borrow",
            (true, _) => "spent: jobs wait",
        };
        let [hours, used] = [&budget.hours, &status.used_hours].map(|it| text::quantity(&budget.resource, it));
        table.row([&queue.name, &budget.resource, &hours, &used, &budget.period, &text::time(status.end_time), state]);
    }
    output::line(out, "")?;
    table.write(out)
}

/// An amount without a bound, such as KAI's quota of -1, is stored as the largest that there is.
fn amount(resource: &str, quantity: &str) -> String {
    match berth_manifest::parse_fractional_quantity(resource, quantity) {
        Ok(i64::MAX) => "unlimited".into(),
        _ => text::quantity(resource, quantity),
    }
}

/// Nothing for a resource that counts on every node.
fn footnote(node_kinds: &mut Vec<String>, resource: &v1::QueueResourceStatus) -> String {
    if resource.node_labels.is_empty() {
        return String::new();
    }
    let labels = text::pairs(&resource.node_labels);
    let index = node_kinds.iter().position(|known| *known == labels).unwrap_or_else(|| {
        node_kinds.push(labels);
        node_kinds.len() - 1
    });
    format!("[{}]", index + 1)
}

#[cfg(test)]
mod tests {
    use super::amount;

    #[test]
    fn an_amount_without_a_bound_is_shown_as_unlimited() {
        assert_eq!(amount("cpu", "9223372036854775807m"), "unlimited");
        assert_eq!(amount("memory", "9223372036854775807"), "unlimited");
        assert_eq!(amount("nvidia.com/gpu", "9223372036854775807"), "unlimited");
        assert_eq!(amount("memory", "36Gi"), "36Gi");
    }
}
