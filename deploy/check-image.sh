#!/bin/sh
# Runs inside the image: it starts the service, has it compile a model, and runs the bundle.
set -eu
cd "$(mktemp -d)"
python -c 'import ctypes; ctypes.CDLL("libvulkan.so.1")'
TENSORMILL_TOKEN=$(tensormill tokens create)
export TENSORMILL_TOKEN
# With a token, it starts only if it can confine its children.
tini -s -- tensormill serve --port 0 >log &
service=$!
trap 'kill "$service"; wait' EXIT
until address=$(sed -n 's/.*ready at //p' log) && [ "$address" ]; do
  kill -0 "$service"
  sleep 1
done
tensormill compile /examples/digits.onnx -o digits.mill --server "$address" --require-checked
tensormill run digits.mill --inputs /examples/digits-input.npz -o outputs.npz
