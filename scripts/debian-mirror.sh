#!/bin/sh
# Prints where Debian's packages come from: DEBIAN_MIRROR, else apt's Debian source, else nothing.
set -eu
if [ -n "${DEBIAN_MIRROR:-}" ]; then
	echo "$DEBIAN_MIRROR"
elif command -v apt-get >/dev/null; then
	# shellcheck disable=SC2016 # apt expands the field.
	apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -nE '/^https?:/{p;q}'
fi
