//! The agent and the deployment files, against a real kube-apiserver and etcd. Run by `make test-kubernetes`.
//!
//! There is no kubelet: where a pod must run or finish terminating, the test says that it has.

mod autoscaler;
mod control_plane;
mod definitions;
mod deployment;
mod devices;
mod gangs;
mod multikueue;
mod pods;
mod queues;
mod recovery;
mod scenario;
mod volumes;
