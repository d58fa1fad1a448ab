//! Each command's flags, what it does, and its table.

pub(crate) mod audit;
pub(crate) mod cluster;
pub(crate) mod config;
pub(crate) mod daemons;
pub(crate) mod explain;
pub(crate) mod get;
pub(crate) mod history;
mod history_jobs;
pub(crate) mod jobs;
pub(crate) mod lifecycle;
pub(crate) mod objects;
pub(crate) mod plan;
pub(crate) mod profile;
mod queue_tree;
pub(crate) mod schedule;
pub(crate) mod simulate;
pub(crate) mod sql;
mod tables;
pub(crate) mod usage;
pub(crate) mod watch;

const PAGE_SIZE: i32 = 1000;

/// Calls a List method until its pages run out, and gives the first response with every page's items in it.
macro_rules! all_pages {
    ($client:ident.$list:ident($request:expr).$items:ident) => {{
        let mut progress = $crate::output::Progress::start("listing");
        let mut request = $request;
        request.page_size = $crate::commands::PAGE_SIZE;
        let mut all = $client.$list(request.clone()).await?;
        while !all.next_page_token.is_empty() {
            progress.update(all.$items.len() as u64, None);
            request.page_token = all.next_page_token;
            let page = $client.$list(request.clone()).await?;
            all.$items.extend(page.$items);
            all.next_page_token = page.next_page_token;
        }
        all
    }};
}
use all_pages;

#[derive(clap::Args)]
struct RequestId {
    /// Makes the command safe to run again: the same id gives the first result
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
}

impl From<RequestId> for String {
    fn from(flag: RequestId) -> Self {
        flag.request_id.unwrap_or_default()
    }
}
