#!/bin/sh
# Tests the agent, the chart and the compose file against real servers on loopback. Build `berth` first.
# Arguments filter the tests.
set -eu
cd "$(dirname "$0")/.."
. deploy/tools.sh
need docker-compose docker-compose
need helm kubernetes-helm

version=1.34.3
kubernetes=${KUBE_PREFIX:-$cache/kube-$version}
if [ ! -x "$kubernetes/bin/kube-apiserver" ]; then
    conda_install "$kubernetes" "kubernetes-server=$version" "kubernetes-client=$version" etcd
fi
PATH=$kubernetes/bin:$PATH

exec "${CARGO:-cargo}" test --locked --workspace --test kubernetes -- "$@"
