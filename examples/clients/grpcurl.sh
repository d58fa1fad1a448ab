#!/usr/bin/env bash
# Usage: grpcurl.sh [HOST:PORT]
#
# Berth serves reflection, so grpcurl needs no .proto files.
set -euo pipefail
server=${1:-127.0.0.1:7420}
call() { grpcurl -plaintext -d "$2" "$server" "$1"; }

grpcurl -plaintext "$server" list
call grpc.health.v1.Health/Check '{}'

# A manifest's content is bytes, which JSON carries as base64.
nodes=$(base64 <"$(dirname "$0")/../cluster.yaml" | tr -d '\n')
call berth.v1.ClusterService/Apply '{"manifests": [{"name": "cluster.yaml", "content": "'"$nodes"'"}]}'

gang='{
  "group": "research/sweep",
  "podSets": [{
    "name": "worker",
    "count": 2,
    "requests": {"cpu": "16", "nvidia.com/gpu": "8"},
    "tolerations": [{"key": "nvidia.com/gpu"}]
  }]
}'
call berth.v1.SchedulerService/Estimate '{"gangs": ['"$gang"']}'
call berth.v1.SchedulerService/Schedule '{"gangs": ['"$gang"']}'
call berth.v1.PodGroupService/GetPodGroup '{"group": "research/sweep"}'
call berth.v1.AuditService/Explain '{"pod": "research/sweep-worker-0", "node": "cpu-1"}'
call berth.v1.SchedulerService/Release '{"groups": ["research/sweep"]}'
