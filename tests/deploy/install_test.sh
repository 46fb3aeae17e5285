#!/usr/bin/env bash
# usage: install_test.sh BUILD_FOLDER
# Installs a build, moves it, and calls its server from a project that finds its client library.
# Then builds the example that links its runtime.
set -euo pipefail

scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
cmake --install "$1" --prefix "$scratch/staged" >/dev/null
mv "$scratch/staged" "$scratch/prefix"
cmake -S "$(dirname "$0")/consumer" -B "$scratch/build" -G Ninja -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build "$scratch/build"

# The installed programs must not depend on where the compiler keeps its runtime.
if [[ -d $scratch/prefix/lib/quantd ]]; then
  grep -q "libstdc++.so.6 => $scratch/prefix/" <(env -i ldd "$scratch/prefix/bin/quantctl")
fi

address=unix:$scratch/socket
"$scratch/prefix/bin/quantd" --listen "$address" --devices cpu &
until [[ -S $scratch/socket ]]; do
  kill -0 $!
  sleep 0.05
done
diff <("$scratch/build/consumer" "$address") <(printf '1;-2;127;')

cmake -S "$(dirname "$0")/../../examples/in_process" -B "$scratch/example" -G Ninja \
  -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build "$scratch/example"
diff <("$scratch/example/in_process") <(echo '0 -1 0 127 times 2')
