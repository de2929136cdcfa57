#!/bin/sh
# Runs a job and beats if it succeeds, so that you hear of a job that fails and of one that never ran.
#
#   cron_job.sh NAME TTL COMMAND...
#   0 3 * * *  /path/to/cron_job.sh backup 25h /usr/local/bin/backup
#
# NAME goes into a URL as it is. HEARTBEAT_URL and HEARTBEAT_TOKEN_FILE say where to beat, and how.
set -eu
name=$1 ttl=$2
shift 2
"$@"

# The token goes in on standard input, where ps cannot show it.
{ [ -z "${HEARTBEAT_TOKEN_FILE:-}" ] || echo "Authorization: Bearer $(cat "$HEARTBEAT_TOKEN_FILE")"; } |
    curl --silent --show-error --fail --max-time 10 --retry 5 --retry-connrefused \
        --header @- --output /dev/null -X PUT \
        "${HEARTBEAT_URL:-http://127.0.0.1:8741}/v1/services/cron/$name?ttl=$ttl"
