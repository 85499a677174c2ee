#!/usr/bin/env bash
# usage: check_linkage.sh LIBRARY HEADER
# Checks what the shared library offers to a process, and what it asks of one.
set -euo pipefail
export LC_ALL=C
library=$1
header=$2

fail() {
  echo "$library: $*" >&2
  exit 1
}

dynamic_entries() { readelf --dynamic "$library" | sed -n "s/.*($1).*\[\(.*\)\]/\1/p"; }

declared=$(sed -n 's/^QK_API .*[ *]\(qk_[a-z0-9_]*\)(.*/\1/p' "$header" | sort)
exported=$(nm --dynamic --defined-only "$library" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }' | sort)
diff <(echo "$declared") <(echo "$exported") || fail "its exports (>) are not the header's calls (<)"

soname=$(dynamic_entries SONAME)
[[ $soname == libqkernels.so.1 ]] || fail "its SONAME is '$soname'"

for needed in $(dynamic_entries NEEDED); do
  [[ $needed =~ ^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so ]] ||
    fail "it needs $needed, which not every machine has"
done

stripped=$(mktemp)
trap 'rm -f "$stripped"' EXIT
strip --strip-debug -o "$stripped" "$library"
bytes=$(stat --format=%s "$stripped")
((bytes < 40000000)) || fail "it takes $bytes bytes, but must stay under 40 MB"
