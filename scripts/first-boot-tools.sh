#!/bin/sh
# Unpacks Debian's cloud-init and Ignition for tests: first-boot-tools.sh DIRECTORY
# They are not installed, since each would then take over this machine's next boot.
set -eu
out=${1:?usage: $0 DIRECTORY}
[ ! -d "$out" ] || exit 0
rm -rf "$out.partial" && mkdir -p "$out.partial"
(
	cd "$out.partial"
	apt-get download cloud-init ignition
	for package in *.deb; do
		dpkg-deb -x "$package" .
	done
)
mv "$out.partial" "$out"
