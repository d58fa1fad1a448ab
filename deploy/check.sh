#!/bin/sh
# The checks of the deployment files that need no server. test.sh has the others.
set -eu
cd "$(dirname "$0")/.."
. deploy/tools.sh
need docker-compose docker-compose
need helm kubernetes-helm
need_promtool

docker-compose config --quiet

helm lint --strict deploy/helm/berth --set server.databaseSecret=database,server.allowUnauthenticated=true
helm lint --strict deploy/helm/berth --set server.enabled=false,agent.server=berth.example:7420
if helm template deploy/helm/berth --set server.enabled=false,agent.server=berth.example:7420,agent.caSecert=ca >/dev/null 2>&1; then
    echo "The chart took a misspelt key." >&2
    exit 1
fi

promtool check rules deploy/alerts.yaml
promtool test rules deploy/alerts.test.yaml

# promtool parses the dashboard's queries only in the form of rules.
rules=$(mktemp)
trap 'rm "$rules"' EXIT
python3 - >"$rules" <<'PYTHON'
import json

with open("deploy/dashboard.json") as file:
    queries = [target["expr"] for panel in json.load(file)["panels"] for target in panel["targets"]]
rules = [{"record": f"query{i}", "expr": query.replace("$__rate_interval", "5m")} for i, query in enumerate(queries)]
print(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
PYTHON
promtool check rules "$rules"
