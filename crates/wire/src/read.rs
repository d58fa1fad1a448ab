use berth_engine::Input;
use berth_proto::v1;

/// What was read from a request.
#[derive(Clone, Debug, Default)]
pub struct Read {
    pub input: Input,
    pub warnings: Vec<String>,
    /// Only from `read_valid`.
    pub skipped: Vec<v1::SkippedObject>,
}
