#!/bin/sh
# Compiles a model on a service with curl and jq alone, and exits as `tensormill compile` would.
# It reads TENSORMILL_SERVER, TENSORMILL_TOKEN and TENSORMILL_CA_FILE, and prints the report.
set -eu
if [ $# -lt 2 ] || [ ! -f "$1" ]; then
  echo "usage: $0 MODEL.onnx OUT.mill [SPEC_AS_JSON [-F PART=@FILE]...], where the model is a file" >&2
  exit 2
fi
model=$1 output=$2 id=
# Without wait_for_device, a binary that no worker could run would pass unchecked.
spec=$(printf %s "${3:-null}" | jq -c '{wait_for_device: true} + .') || exit 2
shift $(($# < 3 ? 2 : 3)) # the rest is for curl, such as -F calibration=@images.zip
server=${TENSORMILL_SERVER:-http://localhost:8470}
jobs=${server%/}/v1/jobs
answer=$(mktemp)
[ -z "${TENSORMILL_CA_FILE:-}" ] || export CURL_CA_BUNDLE="$TENSORMILL_CA_FILE"

# Leaves the body in $answer. The token goes by standard input, where `ps` does not show it.
call() {
  status=$(printf 'Authorization:%s\n' "${TENSORMILL_TOKEN:+ Bearer $TENSORMILL_TOKEN}" |
    curl -sS --retry "$retries" --retry-all-errors -H @- -o "$answer" -w '%{http_code}' "$@") || exit 1
  case $status in 2??) return ;; esac
  jq -r '"error: " + .error' "$answer" >&2 || true
  case $status in 429 | 5??) exit 1 ;; *) exit 2 ;; esac
}
trap 'rm -f "$answer"' EXIT
trap 'retries=0; [ -z "$id" ] || call -X POST "$jobs/$id:cancel"; exit 143' INT TERM

# A wrong address fails at once. After that, an outage of some minutes is sat out.
retries=0
call "$jobs?page_size=1"
retries=8

# The key makes a retried request give the same job.
key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
quoted=$(printf %s "$model" | sed 's/["\\]/\\&/g')
call -H "Idempotency-Key: $key" --form-string "spec=$spec" -F "model=@\"$quoted\"" "$@" "$jobs"
id=$(jq -r .id "$answer")

said=
until jq -e 'has("exit_code")' "$answer" >/dev/null; do
  now="job $id: $(jq -r .message "$answer")"
  [ "$now" = "$said" ] || printf '%s\n' "$now" >&2
  said=$now
  call "$jobs/$id?wait=5"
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
