#!/bin/sh
# Takes a profile through Flink's REST API and saves its report. Needs curl and jq.
# It works the same against sigdump and against a Flink JobManager.
#
#   flink-profile.sh http://127.0.0.1:6060 [MODE [SECONDS]]
set -eu
url=${1:?usage: flink-profile.sh URL [MODE [SECONDS]]}/v1/jobmanager/profiler

ask() {
    answer=$(curl --silent --show-error --fail-with-body --max-time 30 "$@") || { echo "$answer" >&2; exit 1; }
}

ask --header 'Content-Type: application/json' --data "{\"mode\":\"${2:-CPU}\",\"duration\":${3:-10}}" "$url"
info=$answer
field() { printf '%s' "$info" | jq -r ".$1"; }
started=$(field triggerTime)

while [ "$(field status)" = RUNNING ]; do
    sleep 1
    ask "$url"
    info=$(printf '%s' "$answer" | jq "first(.profilingList[] | select(.triggerTime == $started))")
done
[ "$(field status)" = FINISHED ] || { echo "failed: $(field message)" >&2; exit 1; }

file=$(basename "$(field outputFile)")
curl --silent --show-error --fail --output "./$file" "$url/$file"
echo "$file"
