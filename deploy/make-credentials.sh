#!/usr/bin/env bash
# Makes a token, and a key with a self-signed certificate, for a server that has no authority to ask.
set -euo pipefail

if (($# < 1)); then
  echo "usage: $0 NEW_FOLDER [HOST_NAME]..." >&2
  exit 2
fi
names=DNS:localhost,IP:127.0.0.1
for name in "${@:2}"; do names+=",DNS:$name"; done

# The folder keeps other users out. Its files must be readable by a container's user.
mkdir --mode=700 -- "$1"
cd -- "$1"
openssl rand -hex 32 >token
openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out tls.key
openssl req -x509 -key tls.key -days 365 -subj /CN=quantd -addext "subjectAltName=$names" -out tls.crt
chmod 644 token tls.key tls.crt
