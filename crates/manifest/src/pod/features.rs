//! The features that a pod needs its node to declare.

use berth_engine::Name;

use crate::syntax::Field;

/// The fields are otherwise the kubelet's business, so one of the wrong type asks for nothing.
pub(super) fn needed(spec: Field) -> Vec<Name> {
    fn items(list: Field) -> impl Iterator<Item = Field> {
        list.items().into_iter().flatten()
    }
    let within = |list| {
        let containers = items(spec.get("initContainers")).chain(items(spec.get("containers")));
        containers.flat_map(move |container| items(container.get(list)))
    };
    let restarts_all = |rule: Field| matches!(rule.get("action").text(), Ok("RestartAllContainers"));
    let has_own_users = || spec.get("hostUsers").is_set() && matches!(spec.get("hostUsers").flag(), Ok(false));
    let uses_mldsa = |volume: Field| {
        let mut sources = items(volume.get("projected").get("sources"));
        sources.any(|source| source.get("podCertificate").get("keyType").text().is_ok_and(|it| it.starts_with("MLDSA")))
    };
    let features = [
        ("RestartAllContainersOnContainerExits", within("restartPolicyRules").any(restarts_all)),
        ("UserNamespacesHostNetworkSupport", has_own_users() && matches!(spec.get("hostNetwork").flag(), Ok(true))),
        ("VolumeBindMountOptions", within("volumeMounts").any(|mount| mount.get("bindMountOptions").size() > 1)),
        ("PodCertificateMLDSA", items(spec.get("volumes")).any(uses_mldsa)),
    ];
    features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(name, _)| Name::new_static(name)).collect()
}
