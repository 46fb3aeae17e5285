#!/usr/bin/env bash
# usage: in_image.sh HEALTH_CHECK_COMMAND...
set -euxo pipefail

fails_with() {
  local message
  if message=$("${@:2}" 2>&1); then return 1; fi
  [[ $message == *"$1"* ]]
}

cd "$(mktemp -d)"
export QUANTD_DEVICES=cpu
((EUID != 0))
fails_with --insecure timeout 20 quantd
fails_with "" "$@"

QUANTD_TLS_CERT=/run/secrets/tls.crt QUANTD_TLS_KEY=/run/secrets/tls.key \
  QUANTD_TOKEN_FILE=/run/secrets/token quantd &
trap 'jobs -p | xargs -r kill' EXIT
until "$@"; do
  kill -0 $!
  sleep 0.1
done

request=(quantctl run quantize 'x=1,-2,3.2,100' scales=0.5 --dtype int8 -o y.safetensors
  --server localhost:50051 --tls-ca /run/secrets/tls.crt)
fails_with token "${request[@]}"
"${request[@]}" --token-file /run/secrets/token
[[ $(tail -c 4 y.safetensors | od -An -td1 | xargs) == "2 -4 6 127" ]]

kill $!
wait $!
