use std::sync::Arc;

use berth_runtime::requests::Requests;
use berth_runtime::{Database, Router};

use crate::rows::Rows;

/// What the fleet's calls on one replica share.
pub struct Fleet {
    pub(crate) database: Arc<Database>,
    pub(crate) router: Arc<Router>,
    pub(crate) requests: Arc<Requests>,
    pub(crate) rows: Arc<Rows>,
}

impl Fleet {
    pub fn new(database: Arc<Database>, router: Arc<Router>, requests: Arc<Requests>) -> Self {
        Self { rows: Arc::new(Rows::new(&database.store)), database, router, requests }
    }
}
