//! `ProfileService`. Versions live in Postgres alone, so any replica answers these calls itself.

use std::sync::Arc;

use berth_manifest::Meter;
use berth_proto::v1;
use berth_proto::v1::profile_service_server::ProfileService;
use berth_runtime::{Caller, Database, Membership, blocking, profiles};
use berth_store::{NewProfile, ProfileVersion, Store};
use berth_wire as wire;
use tonic::{Request, Response, Status};

use super::handler::{Reply, caller, respond};
use crate::error::{Error, Result};
use crate::limits::counted;
use crate::paging::Paging;

pub(crate) struct ProfileApi {
    pub(crate) database: Arc<Database>,
    pub(crate) membership: Arc<Membership>,
}

#[tonic::async_trait]
impl ProfileService for ProfileApi {
    async fn put_profile(&self, request: Request<v1::PutProfileRequest>) -> Reply<v1::PutProfileResponse> {
        let (caller, store) = (caller(&request)?, &self.database.store);
        respond(self.database.while_connected(put(store, &self.membership, &caller, request.into_inner())).await)
    }

    async fn get_profile(&self, request: Request<v1::GetProfileRequest>) -> Reply<v1::GetProfileResponse> {
        let (caller, store) = (caller(&request)?, &self.database.store);
        let profile = self.database.while_connected(get(store, &caller, request.get_ref())).await?;
        Ok(Response::new(v1::GetProfileResponse { profile: Some(profile) }))
    }

    async fn list_profiles(&self, request: Request<v1::ListProfilesRequest>) -> Reply<v1::ListProfilesResponse> {
        let (caller, store) = (caller(&request)?, &self.database.store);
        respond(self.database.while_connected(list(store, &caller, request.get_ref())).await)
    }
}

async fn put(
    store: &Store,
    membership: &Arc<Membership>,
    caller: &Caller,
    request: v1::PutProfileRequest,
) -> Result<v1::PutProfileResponse> {
    let cluster = scope(caller, &request.cluster)?;
    if cluster.is_none() {
        caller.check_all()?;
    }
    let (source, warnings) = match request.config {
        Some(config) => {
            Meter::new(caller.footprint()).open(&config.content)?;
            blocking(move || wire::read_profile(&config.name, &config.content)).await??
        }
        None if cluster.is_some() => Default::default(),
        None => return Err(Error::invalid("config", "is required for the global configuration")),
    };
    if latest(store, cluster).await?.map(|latest| latest.source).unwrap_or_default() != source {
        profiles::check_readable_by(store.replicas().await?, &source).await?;
        if let Some(cluster) = cluster {
            store.ensure_cluster(cluster).await?;
        }
        let new = NewProfile { cluster, source: &source, caller: caller.name(), from_file: false };
        store.put_profile(&new).await?;
    }
    membership.refresh_everywhere().await?;
    Ok(v1::PutProfileResponse { profile: Some(in_force(store, cluster).await?), warnings })
}

async fn get(store: &Store, caller: &Caller, request: &v1::GetProfileRequest) -> Result<v1::Profile> {
    let cluster = scope(caller, &request.cluster)?;
    match request.version {
        None => in_force(store, cluster).await,
        Some(0) => Ok(v1::Profile::default()),
        Some(version) => {
            let stored = store.profile(version).await?;
            let stored = stored.ok_or_else(|| Error::not_found("profile version", version))?;
            if stored.cluster.as_deref().is_some_and(|cluster| !caller.may(cluster)) {
                let problem =
                    format!("profile version {version} is of a cluster to which {} has no access", caller.name());
                return Err(Status::permission_denied(problem).into());
            }
            Ok(describe(stored))
        }
    }
}

async fn list(store: &Store, caller: &Caller, request: &v1::ListProfilesRequest) -> Result<v1::ListProfilesResponse> {
    let cluster = scope(caller, &request.cluster)?;
    let paging = Paging::new("profiles", request.page_size, &request.page_token)?;
    let (before, limit) = (paging.after_number()?, paging.wanted() as u32);
    let mut versions = store.profiles(None, before, limit).await?;
    if cluster.is_some() {
        versions.extend(store.profiles(cluster, before, limit).await?);
        versions.sort_by_key(|stored| std::cmp::Reverse(stored.version));
    }
    let (profiles, next_page_token) = paging.cut(versions, |stored| stored.version, describe);
    counted(v1::ListProfilesResponse { profiles, next_page_token }, caller.footprint())
}

/// `None` for the global configuration.
fn scope<'a>(caller: &Caller, cluster: &'a str) -> Result<Option<&'a str>> {
    if cluster.is_empty() {
        return Ok(None);
    }
    caller.check(wire::cluster_name(cluster)?)?;
    Ok(Some(cluster))
}

async fn latest(store: &Store, cluster: Option<&str>) -> Result<Option<ProfileVersion>> {
    Ok(store.profiles(cluster, None, 1).await?.pop())
}

async fn in_force(store: &Store, cluster: Option<&str>) -> Result<v1::Profile> {
    let stored = match latest(store, cluster).await?.filter(|own| !own.source.is_empty()) {
        None if cluster.is_some() => latest(store, None).await?,
        own => own,
    };
    Ok(stored.map(describe).unwrap_or_default())
}

fn describe(stored: ProfileVersion) -> v1::Profile {
    v1::Profile {
        version: stored.version,
        cluster: stored.cluster.unwrap_or_default(),
        source: stored.source,
        create_time: Some(wire::timestamp(stored.created)),
        caller: stored.caller,
    }
}
