#!/usr/bin/env bash
# usage: run.sh BUILD_FOLDER TARGET SECONDS
# The corpus, the log and any failing input are kept in BUILD_FOLDER/runs/TARGET.
set -euo pipefail

folder=$1/runs/$2
mkdir -p "$folder/corpus"
# The targets write files, and Protobuf reports each bad input on standard error.
if TMPDIR=/dev/shm QUANTD_FUZZ_SEEDS=$folder/corpus "$1/bin/$2_fuzzer" "$folder/corpus" \
  -max_total_time="$3" -max_len=4096 -timeout=60 -rss_limit_mb=2048 -malloc_limit_mb=256 \
  -close_fd_mask=2 -artifact_prefix="$folder/" \
  &>"$folder/log"; then
  echo "$2: no finding. $(tail -n 1 "$folder/log")"
else
  tail -n 40 "$folder/log" >&2
  echo "$2: a finding; see $folder/log" >&2
  exit 1
fi
