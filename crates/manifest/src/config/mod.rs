//! KubeSchedulerConfiguration. Unlike a manifest, it may have no unknown field.

mod args;
mod plugins;

use std::collections::BTreeMap;

pub(crate) use args::first_sharing_setting;
use berth_engine::{Config, DEFAULT_SCHEDULER_NAME, Profile, QueuePolicy};

use crate::error::{Error, Result, quoted};
use crate::names::validate_path_segment;
use crate::syntax::{self, Field};

const KIND: &str = "KubeSchedulerConfiguration";
const MAX_PROFILES: usize = 100;

#[rustfmt::skip]
const FIELDS: &[&str] = &[
    "apiVersion", "kind", "profiles", "extenders", "parallelism", "percentageOfNodesToScore", "leaderElection",
    "clientConnection", "enableProfiling", "enableContentionProfiling", "podInitialBackoffSeconds",
    "podMaxBackoffSeconds", "delayCacheUntilActive",
];

/// The one configuration that the file's ConfigMaps have. `None` if it has no ConfigMap.
pub(crate) fn unwrapped(text: &str) -> Result<Option<String>> {
    if !text.contains("ConfigMap") {
        return Ok(None);
    }
    let (mut has_map, mut found) = (false, BTreeMap::new());
    syntax::for_each_document(text.as_bytes(), &mut |document| {
        let items = document.get("items").objects().into_iter().flatten();
        for map in items.chain([document]).filter(|it| matches!(it.get("kind").text(), Ok("ConfigMap"))) {
            has_map = true;
            for (key, value) in map.get("data").entries()? {
                let value = value.text_up_to(usize::MAX).ok().filter(|text| text.contains(KIND));
                found.extend(value.map(|text| (text.to_owned(), quoted(key))));
            }
        }
        Ok(())
    })?;
    let problem = match found.len() {
        0 if has_map => format!("no entry of a ConfigMap is a {KIND}"),
        0 | 1 => return Ok(found.into_keys().next()),
        _ => format!(
            "several entries are a {KIND}, so give one alone: {}",
            found.into_values().take(5).collect::<Vec<_>>().join(", ")
        ),
    };
    Err(Error::invalid("data", problem).into())
}

pub(crate) fn read(document: Field) -> Result<Config> {
    document.get("kind").required_choice(&[(KIND, ())])?;
    let version = document.get("apiVersion");
    let is_old = version.required_choice(&[
        ("kubescheduler.config.k8s.io/v1", false),
        ("kubescheduler.config.k8s.io/v1beta3", true),
        ("kubescheduler.config.k8s.io/v1beta2", true),
    ])?;
    if is_old {
        version.warn(format!("{} is no longer in Kubernetes; it is read as v1, with v1's defaults", version.text()?));
        document.only(&[FIELDS, &["healthzBindAddress", "metricsBindAddress"]].concat())?;
    } else {
        document.only(FIELDS)?;
    }
    if document.get("extenders").items()?.next().is_some() {
        return Err(document.get("extenders").invalid("extenders are unsupported"));
    }
    check_unused_settings(document)?;
    profiles(document.get("profiles"))
}

fn profiles(list: Field) -> Result<Config> {
    let count = list.items()?.count();
    if count > MAX_PROFILES {
        return Err(list.past_limit(format!("has more than {MAX_PROFILES} entries")));
    }
    let mut profiles: Vec<Profile> = Vec::new();
    let mut queue: Option<QueuePolicy> = None;
    for field in list.items()? {
        field.only(&["schedulerName", "plugins", "pluginConfig", "percentageOfNodesToScore"])?;
        field.get("percentageOfNodesToScore").integer(0..=100)?;
        let name_field = field.get("schedulerName");
        let name = match name_field.optional_name(validate_path_segment)? {
            Some(name) => name,
            None if count == 1 => DEFAULT_SCHEDULER_NAME.into(),
            None => return Err(name_field.invalid("is required when there are several profiles")),
        };
        if profiles.iter().any(|earlier| *earlier.name() == name) {
            return Err(name_field.invalid(format!("an earlier profile is also named {}", quoted(&name))));
        }
        let (args, own_queue) = args::read(field.get("pluginConfig"))?;
        if let Some(own) = own_queue
            && queue.replace(own.clone()).is_some_and(|earlier| earlier != own)
        {
            return Err(field
                .get("pluginConfig")
                .invalid("BatchQueue differs from an earlier profile's; a cluster has one backlog"));
        }
        profiles.push(plugins::resolve(field.get("plugins"), Profile::new(name, args))?);
    }
    if profiles.is_empty() {
        profiles.push(Profile::with_default_plugins(DEFAULT_SCHEDULER_NAME, Default::default()));
    }
    Ok(Config::new(profiles, queue.unwrap_or_default()))
}

/// These tune kube-scheduler's own process. They are checked so that a file means the same to both.
fn check_unused_settings(document: Field) -> Result<()> {
    document.get("parallelism").integer(1..=i32::MAX)?;
    document.get("percentageOfNodesToScore").integer(0..=100)?;
    let initial = document.get("podInitialBackoffSeconds").integer(1..=i64::MAX)?.unwrap_or(1);
    if document.get("podMaxBackoffSeconds").integer(1..=i64::MAX)?.unwrap_or(10) < initial {
        return Err(document.get("podMaxBackoffSeconds").invalid("must be at least podInitialBackoffSeconds"));
    }
    for key in ["enableProfiling", "enableContentionProfiling", "delayCacheUntilActive"] {
        document.get(key).flag()?;
    }

    let client = document.get("clientConnection");
    client.only(&["kubeconfig", "acceptContentTypes", "contentType", "qps", "burst"])?;
    for key in ["kubeconfig", "acceptContentTypes", "contentType"] {
        client.get(key).text()?;
    }
    client.get("burst").integer(0..=i32::MAX)?;
    if client.get("qps").optional(Field::numeral)?.is_some_and(|qps| qps.parse::<f32>().is_err()) {
        return Err(client.get("qps").invalid("expected a number"));
    }
    check_leader_election(document.get("leaderElection"))
}

fn check_leader_election(field: Field) -> Result<()> {
    #[rustfmt::skip]
    field.only(&[
        "leaderElect", "leaseDuration", "renewDeadline", "retryPeriod", "resourceLock", "resourceName",
        "resourceNamespace",
    ])?;
    for key in ["resourceLock", "resourceName", "resourceNamespace"] {
        field.get(key).text()?;
    }
    let seconds = |key, default| match field.get(key).text()? {
        "" => Ok(default),
        _ => field.get(key).duration().map(|span| if span.is_zero() { default } else { span.as_secs_f64() }),
    };
    seconds("retryPeriod", 2.0)?;
    let too_short = seconds("leaseDuration", 15.0)? <= seconds("renewDeadline", 10.0)?;
    if field.get("leaderElect").optional(Field::flag)?.unwrap_or(true) && too_short {
        return Err(field.get("leaseDuration").invalid("must be longer than renewDeadline"));
    }
    Ok(())
}
