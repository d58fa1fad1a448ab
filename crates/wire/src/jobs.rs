//! The fields of `JobService`'s requests.

use berth_engine::{PodPhase, Progress, Target, Verb};
use berth_manifest::{HIGHEST_USER_PRIORITY, validate_name};
use berth_proto::v1;

use crate::invalid::{At as _, Invalid};
use crate::names::{parse_job, parse_key};

/// Reads a job's name, or `array/namespace/name`.
pub fn parse_target(field: &str, text: &str) -> Result<Target, Invalid> {
    match text.split_once('/') {
        Some((kind, key)) if kind.eq_ignore_ascii_case("array") => parse_key(field, key).map(Target::Array),
        _ => parse_job(field, text).map(Target::Job),
    }
}

pub fn parse_progress(request: &v1::ReportJobRequest) -> Result<Progress, Invalid> {
    let job = parse_job("job", &request.job)?;
    let phase = match request.event() {
        v1::JobEvent::Started => PodPhase::Running,
        v1::JobEvent::Succeeded => PodPhase::Succeeded,
        v1::JobEvent::Failed => PodPhase::Failed,
        _ => return Err(Invalid::new("event", "must be started, succeeded or failed")),
    };
    let node = Some(request.node.as_str()).filter(|node| !node.is_empty());
    node.map(validate_name).transpose().at("node")?;
    Ok(Progress { job, phase, node: node.map(Into::into) })
}

pub fn parse_priority(priority: Option<i32>) -> Result<Verb, Invalid> {
    match priority {
        Some(priority @ ..=HIGHEST_USER_PRIORITY) => Ok(Verb::Reprioritise(priority)),
        Some(_) => Err(Invalid::new("priority", format!("must be at most {HIGHEST_USER_PRIORITY}"))),
        None => Err(Invalid::new("priority", "is required")),
    }
}
