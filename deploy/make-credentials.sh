#!/usr/bin/env bash
# Makes a token, and a key with a self-signed certificate, for a server that has no authority to ask.
set -euo pipefail

usage() {
  echo "usage: $0 NEW_FOLDER [HOST]..."
  echo "Writes token, tls.key and tls.crt. The certificate is for localhost and for each HOST, which"
  echo "is a name or an IP address."
}

refuse() {
  echo "$1" >&2
  usage >&2
  exit 2
}

for word in "$@"; do
  case $word in
    -h | --help) usage && exit ;;
    -*) refuse "$(printf %q "$word") is not an option; write a folder of that name as ./NAME" ;;
  esac
done
[[ -n ${1:-} ]] || refuse "no folder is given"

names=DNS:localhost,IP:127.0.0.1
for host in "${@:2}"; do
  if [[ $host =~ ^[0-9]+(\.[0-9]+){3}$ || $host =~ ^[0-9a-fA-F]*(:[0-9a-fA-F]*){2,7}$ ]]; then
    names+=",IP:$host"
  elif [[ $host =~ ^(\*\.)?[A-Za-z0-9_.-]+$ ]]; then
    names+=",DNS:$host"
  else
    refuse "$(printf %q "$host") is not a host; give a name or an IP address, with no port"
  fi
done

# The folder keeps other users out. Its files must be readable by a container's user.
folder=$1
mkdir --mode=700 -- "$folder"
trap 'rm -rf -- "$folder"' ERR
openssl rand -hex 32 >"$folder/token"
openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$folder/tls.key"
openssl req -x509 -key "$folder/tls.key" -days 365 -subj /CN=quantd \
  -addext "subjectAltName=$names" -out "$folder/tls.crt"
chmod 644 "$folder"/{token,tls.key,tls.crt}
