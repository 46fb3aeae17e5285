#!/usr/bin/env bash
# usage: image_test.sh IMAGE
# Runs in_image.sh in a container of IMAGE that has no network but its own loopback.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")

container=$(buildah from --pull-never "$1")
scratch=$(mktemp -d)
trap 'buildah rm "$container" >/dev/null; rm -rf "$scratch"' EXIT
"$here/../../deploy/make-credentials.sh" "$scratch/secrets"
chmod 755 "$scratch/secrets"
mapfile -t health_check < <(buildah inspect --type image --format \
  '{{range slice .Docker.Config.Healthcheck.Test 1}}{{println .}}{{end}}' "$1" | grep .)

# In a chroot, buildah ignores --network.
apart=()
[[ ${BUILDAH_ISOLATION:-} != chroot ]] || apart=(unshare --net sh -c 'ip link set lo up && "$@"' -)
"${apart[@]}" buildah run --network none --volume "$scratch/secrets:/run/secrets:ro" "$container" \
  -- bash -s -- "${health_check[@]}" <"$here/in_image.sh"
echo "$1 serves requests"
