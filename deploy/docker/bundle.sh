#!/usr/bin/env bash
# usage: bundle.sh PREFIX
# Puts the libraries of the programs in PREFIX/bin beside them, so that they run on another
# distribution. The C runtime stays the image's own. So that it can, the C++ runtime is not Debian's but
# the compiler's, which was installed with the programs.
set -euo pipefail

mkdir -p "$1/lib/quantd"
ldd "$1"/bin/* | awk '$2 == "=>" && $1 !~ /^lib(c|m|resolv|gcc_s|stdc\+\+)\.so/ { print $3 }' |
  sort -u | xargs cp --dereference --target-directory="$1/lib/quantd"
# Unlike a RUNPATH, an RPATH also finds the libraries' own libraries, and goes before the
# LD_LIBRARY_PATH that CANN sets.
patchelf --force-rpath --set-rpath "\$ORIGIN/../lib/quantd" "$1"/bin/*
