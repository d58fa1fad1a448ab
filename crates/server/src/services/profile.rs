//! `ProfileService`. Versions live in Postgres alone, so any replica answers these calls itself.

use std::sync::Arc;

use berth_proto::v1;
use berth_proto::v1::profile_service_server::ProfileService;
use berth_store::{NewProfile, ProfileVersion};
use tonic::{Request, Response, Status};

use super::paging::Paging;
use super::{Reply, Services};
use crate::access::Caller;
use crate::app::{App, blocking};
use crate::{convert, profiles, replicas, status};

#[tonic::async_trait]
impl ProfileService for Services {
    async fn put_profile(&self, request: Request<v1::PutProfileRequest>) -> Reply<v1::PutProfileResponse> {
        let caller = Caller::of(&request)?;
        self.0.while_connected(put(&self.0, &caller, request.into_inner())).await.map(Response::new)
    }

    async fn get_profile(&self, request: Request<v1::GetProfileRequest>) -> Reply<v1::GetProfileResponse> {
        let caller = Caller::of(&request)?;
        let profile = self.0.while_connected(get(&self.0, &caller, request.get_ref())).await?;
        Ok(Response::new(v1::GetProfileResponse { profile: Some(profile) }))
    }

    async fn list_profiles(&self, request: Request<v1::ListProfilesRequest>) -> Reply<v1::ListProfilesResponse> {
        let caller = Caller::of(&request)?;
        self.0.while_connected(list(&self.0, &caller, request.get_ref())).await.map(Response::new)
    }
}

async fn put(
    app: &Arc<App>,
    caller: &Caller,
    request: v1::PutProfileRequest,
) -> Result<v1::PutProfileResponse, Status> {
    let cluster = scope(caller, &request.cluster)?;
    if cluster.is_none() {
        caller.check_all()?;
    }
    let (source, warnings) = match request.config {
        Some(config) => blocking(move || profiles::check(&config.name, &config.content)).await??,
        None if cluster.is_some() => Default::default(),
        None => return Err(status::invalid("config", "is required for the global configuration")),
    };
    if latest(app, cluster).await?.map(|latest| latest.source).unwrap_or_default() != source {
        if let Some(cluster) = cluster {
            app.store.ensure_cluster(cluster).await.map_err(status::from_store)?;
        }
        let new = NewProfile { cluster, source: &source, caller: caller.name(), from_file: false };
        app.store.put_profile(&new).await.map_err(status::from_store)?;
    }
    // A replica that misses this takes the version up at its next survey.
    replicas::survey(app).await?;
    app.peers.refresh(app.replicas.others()).await;
    Ok(v1::PutProfileResponse { profile: Some(in_force(app, cluster).await?), warnings })
}

async fn get(app: &App, caller: &Caller, request: &v1::GetProfileRequest) -> Result<v1::Profile, Status> {
    let cluster = scope(caller, &request.cluster)?;
    match request.version {
        None => in_force(app, cluster).await,
        Some(0) => Ok(v1::Profile::default()),
        Some(version) => {
            let stored = app.store.profile(version).await.map_err(status::from_store)?;
            let stored = stored.ok_or_else(|| status::not_found("profile version", version))?;
            stored.cluster.as_deref().map(|owner| caller.check(owner)).transpose()?;
            Ok(describe(stored))
        }
    }
}

async fn list(
    app: &App,
    caller: &Caller,
    request: &v1::ListProfilesRequest,
) -> Result<v1::ListProfilesResponse, Status> {
    let cluster = scope(caller, &request.cluster)?;
    let paging = Paging::new("profiles", request.page_size, &request.page_token)?;
    let (before, limit) = (paging.after_number()?, paging.wanted() as u32);
    let mut versions = app.store.profiles(None, before, limit).await.map_err(status::from_store)?;
    if cluster.is_some() {
        versions.extend(app.store.profiles(cluster, before, limit).await.map_err(status::from_store)?);
        versions.sort_by_key(|stored| std::cmp::Reverse(stored.version));
    }
    let (versions, next_page_token) = paging.cut(versions, |stored| stored.version);
    Ok(v1::ListProfilesResponse { profiles: versions.into_iter().map(describe).collect(), next_page_token })
}

/// `None` for the global configuration.
fn scope<'a>(caller: &Caller, cluster: &'a str) -> Result<Option<&'a str>, Status> {
    if cluster.is_empty() {
        return Ok(None);
    }
    caller.check(convert::cluster_name(cluster)?)?;
    Ok(Some(cluster))
}

async fn latest(app: &App, cluster: Option<&str>) -> Result<Option<ProfileVersion>, Status> {
    Ok(app.store.profiles(cluster, None, 1).await.map_err(status::from_store)?.pop())
}

async fn in_force(app: &App, cluster: Option<&str>) -> Result<v1::Profile, Status> {
    let stored = match latest(app, cluster).await?.filter(|own| !own.source.is_empty()) {
        None if cluster.is_some() => latest(app, None).await?,
        own => own,
    };
    Ok(stored.map(describe).unwrap_or_default())
}

fn describe(stored: ProfileVersion) -> v1::Profile {
    v1::Profile {
        version: stored.version,
        cluster: stored.cluster.unwrap_or_default(),
        source: stored.source,
        create_time: Some(convert::timestamp(stored.created)),
        caller: stored.caller,
    }
}
