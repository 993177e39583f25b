#!/bin/sh
# Compiles a model on a service with curl and jq alone, and exits as `tensormill compile` would.
#   compile-with-curl.sh model.onnx model.mill ['{"target": "cpu:aarch64"}']
# It reads TENSORMILL_SERVER and TENSORMILL_TOKEN, and prints the report.
set -eu
model=$1 output=$2
# Without wait_for_device, a binary that no worker could run would pass unchecked.
spec=$(printf %s "${3:-null}" | jq -c '{wait_for_device: true} + .') || exit 2
jobs=${TENSORMILL_SERVER:-http://localhost:8470}/v1/jobs
answer=$(mktemp)
trap 'rm -f "$answer"' EXIT

# Leaves the body in $answer. The token goes by standard input, where `ps` does not show it.
call() {
  status=$(printf 'Authorization: Bearer %s\n' "${TENSORMILL_TOKEN:-none}" |
    curl -sS --retry 8 --retry-all-errors -H @- -o "$answer" -w '%{http_code}' "$@") || exit 1
  case $status in 2??) return ;; esac
  jq -r '"error: " + .error' "$answer" >&2 || true
  case $status in 429 | 5??) exit 1 ;; *) exit 2 ;; esac
}

# The key makes a retried request give the same job.
key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
quoted=$(printf %s "$model" | sed 's/["\\]/\\&/g')
call -H "Idempotency-Key: $key" --form-string "spec=$spec" -F "model=@\"$quoted\"" "$jobs"
id=$(jq -r .id "$answer")

until jq -e 'has("exit_code")' "$answer" >/dev/null; do
  call "$jobs/$id?wait=30"
done
code=$(jq .exit_code "$answer")
if [ "$code" != 0 ]; then
  jq -r '"error: " + .error' "$answer" >&2
  exit "$code"
fi

call "$jobs/$id/bundle"
cat "$answer" >"$output"
call "$jobs/$id/report"
jq . "$answer"
