# shellcheck shell=sh
# What spec-root.sh and addon-root.sh share. They source it, and get an empty directory $root, which is deleted when they exit.
PATH=$PATH:/usr/sbin:/sbin
umask 022
root=$(mktemp -d /var/tmp/keelson-root.XXXXXX)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

# unpack PACKAGE,... extracts Debian's packages into the root, and installs nothing.
unpack() {
	mirror=$("$(dirname "$0")/debian-mirror.sh")
	mmdebstrap --quiet --variant=extract --keyring=/usr/share/keyrings/debian-archive-keyring.gpg --include="$1" \
		bookworm "$root" "deb ${mirror:-http://deb.debian.org/debian} bookworm main"
}

# pack FILE.tar makes the root fit for an image, with BusyBox for each program that it lacks, and writes the archive.
pack() {
	rm -rf "$root/usr/share/doc" "$root/usr/share/man" "$root/usr/share/locale" "$root/var/cache" "$root/var/lib/apt" "${root:?}/dev"
	for applet in $(chroot "$root" /bin/busybox --list); do
		[ -e "$root/bin/$applet" ] || [ -L "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
	done
	mkdir -p "$root/tmp" "$root/run" "$root/var/lib/nginx"
	chmod 1777 "$root/tmp"
	echo 'hosts: files dns' >"$root/etc/nsswitch.conf"
	tar -C "$root" --numeric-owner -cf "$1.new" .
	mv "$1.new" "$1"
}
