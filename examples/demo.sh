#!/usr/bin/env bash
# Starts quantd and quantizes a 64 MiB tensor through it. Needs quantd and quantctl on the PATH.
set -euo pipefail

scratch=$(mktemp -d)
cd "$scratch"
touch quantd.log
quantd --listen 127.0.0.1:0 2>quantd.log &
server=$!
trap 'kill "$server" 2>/dev/null; wait; rm -rf "$scratch"' EXIT
until QUANTD_SERVER=$(grep -oP 'listening on \K.*' quantd.log); do
  kill -0 "$server" 2>/dev/null || { cat quantd.log >&2 && exit 1; }
  sleep 0.05
done
export QUANTD_SERVER

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

# Random bytes under an .npy header stand in for a weight matrix.
printf '\x93NUMPY\x01\x00\x76\x00%-117s\n' \
  "{'descr': '|i1', 'fortran_order': False, 'shape': (8192, 4096)}" >codes.npy
head -c $((8192 * 4096)) /dev/urandom >>codes.npy
quantctl run dequantize x=codes.npy scales=0.01 --dtype bfloat16 -o weight.safetensors >/dev/null 2>&1

echo "quantd is listening on $QUANTD_SERVER"
show quantctl devices
show quantctl inspect weight.safetensors
show quantctl run quantize x=weight.safetensors scales=0.003 --dtype float8_e4m3fn -o fp8.safetensors
show quantctl run dynamic_mx_quant x=weight.safetensors -o mxfp4.safetensors
