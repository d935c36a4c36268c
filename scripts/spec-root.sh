#!/bin/sh
# Packs the root that the images of upstream's specs stand on: sudo spec-root.sh FILE.tar
# Like Alpine, on which the published ones stand, it is BusyBox with a few whole programs.
set -eu
out=${1:?usage: $0 FILE.tar}
# shellcheck source=scripts/debian-root.sh
. "$(dirname "$0")/debian-root.sh"

# Not busybox-static, whose shell prefers its own applets to the programs on the PATH.
unpack busybox,bash,libc-bin,netbase,bind9-dnsutils,curl,netcat-openbsd,socat,nginx,iproute2
mkdir -p "$root/root" "$root/home" "$root/usr/local/bin"
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
pack "$out"
