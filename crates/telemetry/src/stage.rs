/// A step on the way of a request.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    Parse,
    /// In the worker's inbox.
    Wait,
    Engine,
    Commit,
    Load,
    Checkpoint,
    Forward,
}

impl Stage {
    /// In the order of the variants.
    pub(crate) const NAMES: [&str; 7] = ["parse", "wait", "engine", "commit", "load", "checkpoint", "forward"];
}
