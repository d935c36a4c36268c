#!/bin/sh
# Unpacks the Debian programs that the add-ons' tests run, and installs nothing: sudo addon-root.sh FILE.tar
# FILE.tar is the root of an image with PostgreSQL and nginx. The other programs are put beside it.
set -eu
PATH=$PATH:/usr/sbin:/sbin
out=${1:?usage: $0 FILE.tar}
beside=$(dirname "$out")
umask 022
root=$(mktemp -d /var/tmp/keelson-addon-root.XXXXXX)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

mirror=$("$(dirname "$0")/debian-mirror.sh")
mmdebstrap --quiet --variant=extract --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=busybox,dash,libc-bin,postgresql-15,nginx,docker-registry,openrc \
	bookworm "$root" "deb ${mirror:-http://deb.debian.org/debian} bookworm main"
mkdir -p "$beside"
mv "$root/usr/bin/docker-registry" "$beside"
(cd "$root" && find . -path '*/lib/rc' -o -name 'librc.so*' -o -name 'libeinfo.so*' -o -name rc.conf -o -name rc-status -o \
	-path '*/sbin/openrc*' -o -path '*/sbin/rc-*' -o -name supervise-daemon | tar -cf - -T -) >"$beside/openrc.tar"

rm -rf "$root/usr/share/doc" "$root/usr/share/man" "$root/usr/share/locale" "$root/usr/share/perl" "$root/var/cache" "$root/var/lib/apt" "${root:?}/dev" \
	"$root"/usr/lib/*/libLLVM* "$root"/usr/lib/*/libz3* "$root"/usr/lib/postgresql/*/lib/bitcode
for applet in $(chroot "$root" /bin/busybox --list); do
	[ -e "$root/bin/$applet" ] || [ -L "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
done
mkdir -p "$root/tmp" "$root/run" "$root/var/lib/nginx"
chmod 1777 "$root/tmp"
printf '%s\n' root:x:0:0::/:/bin/sh postgres:x:999:999::/tmp:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: postgres:x:999: nogroup:x:65534: >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

tar -C "$root" --numeric-owner -cf "$out.new" .
mv "$out.new" "$out"
