#!/bin/sh
# Unpacks the Debian programs that the add-ons' tests run, and installs nothing: sudo addon-root.sh FILE.tar
# FILE.tar is the root of an image with PostgreSQL and nginx. The other programs are put beside it.
set -eu
out=${1:?usage: $0 FILE.tar}
# shellcheck source=scripts/debian-root.sh
. "$(dirname "$0")/debian-root.sh"

unpack busybox,dash,libc-bin,postgresql-15,nginx,docker-registry,openrc
beside=$(dirname "$out")
mkdir -p "$beside"
mv "$root/usr/bin/docker-registry" "$beside"
(cd "$root" && find . -path '*/lib/rc' -o -name 'librc.so*' -o -name 'libeinfo.so*' -o -name rc.conf -o -name rc-status -o \
	-path '*/sbin/openrc*' -o -path '*/sbin/rc-*' -o -name supervise-daemon | tar -cf - -T -) >"$beside/openrc.tar"

rm -rf "$root/usr/share/perl" "$root"/usr/lib/*/libLLVM* "$root"/usr/lib/*/libz3* "$root"/usr/lib/postgresql/*/lib/bitcode
printf '%s\n' root:x:0:0::/:/bin/sh postgres:x:999:999::/tmp:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: postgres:x:999: nogroup:x:65534: >"$root/etc/group"
pack "$out"
