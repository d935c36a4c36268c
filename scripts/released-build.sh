#!/bin/sh
# Builds a released commit of this repository, to test upgrades from: released-build.sh COMMIT DIR
set -eu
commit=$(git rev-parse --quiet --verify "$1^{commit}") || {
	echo "This clone lacks the commit $1. Run: git fetch --unshallow" >&2
	exit 1
}
[ "$(cat "$2/commit" 2>/dev/null)" != "$commit" ] || exit 0

rm -rf "$2" && mkdir -p "$2"
git archive "$commit" | tar -x -C "$2"
env -u MAKEFLAGS make -C "$2" build
echo "$commit" >"$2/commit"
