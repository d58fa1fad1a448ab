//! Makes Berth the scheduler of a Kubernetes cluster.
