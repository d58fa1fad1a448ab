//! Reads Kubernetes manifests and scheduler configurations into Berth's engine types.
