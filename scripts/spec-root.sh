#!/bin/sh
# Packs the root that the images of upstream's specs stand on: sudo spec-root.sh FILE.tar
# Like Alpine, on which the published ones stand, it is BusyBox with a few whole programs.
set -eu
PATH=$PATH:/usr/sbin:/sbin
out=${1:?usage: $0 FILE.tar}
umask 022
root=$(mktemp -d /var/tmp/keelson-spec-root.XXXXXX)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

# Not busybox-static, whose shell prefers its own applets to the programs on the PATH.
mirror=$("$(dirname "$0")/debian-mirror.sh")
mmdebstrap --quiet --variant=extract --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
	--include=busybox,bash,libc-bin,netbase,bind9-dnsutils,curl,netcat-openbsd,socat,nginx,iproute2 \
	bookworm "$root" "deb ${mirror:-http://deb.debian.org/debian} bookworm main"
rm -rf "$root/usr/share/doc" "$root/usr/share/man" "$root/usr/share/locale" "$root/var/cache" "$root/var/lib/apt" "${root:?}/dev"
for applet in $(chroot "$root" /bin/busybox --list); do
	[ -e "$root/bin/$applet" ] || [ -L "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
done
mkdir -p "$root/tmp" "$root/root" "$root/run" "$root/home" "$root/var/lib/nginx" "$root/usr/local/bin"
chmod 1777 "$root/tmp"
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: nogroup:x:65534: >"$root/etc/group"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

tar -C "$root" --numeric-owner -cf "$out.new" .
mv "$out.new" "$out"
