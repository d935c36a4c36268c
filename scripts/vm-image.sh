#!/usr/bin/env bash
# Builds the Debian guest that tests/internal/vm boots.
#
#   sudo scripts/vm-image.sh DIR
#
# DIR receives vmlinuz, initrd, disk.img, the SSH client's id_ed25519 and
# known_hosts, and a stamp that names the version of this script. Packages come
# from DEBIAN_MIRROR, else from apt's Debian source, else from debootstrap's
# default.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin LC_ALL=C
umask 022

# Debian 12's SELinux policy has no containers.
readonly suite=trixie
readonly keyring=/usr/share/keyrings/debian-archive-keyring.gpg
readonly stamp=vm-image.stamp

# There is no udev: the devices are fixed, the initrd loads their drivers, and
# probing is the slowest part of an emulated boot.
readonly packages=(
	systemd systemd-sysv dbus kmod nftables mount iproute2 procps openssh-server
	linux-image-cloud-amd64 tiny-initramfs curl busybox-static nfs-kernel-server podman crun
	apparmor selinux-policy-default policycoreutils selinux-utils
)
readonly node_modules=(
	overlay bridge br_netfilter veth vxlan nf_tables nf_conntrack nft_ct nft_chain_nat
	nft_nat nft_masq nft_fib_ipv4 nft_fib_ipv6 nft_numgen nft_reject_ipv4 nft_reject_ipv6
)
readonly masked_units=(
	getty.target timers.target e2scrub_reap.service
	modprobe@.service dev-hugepages.mount sys-fs-fuse-connections.mount
	sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount
	proc-sys-fs-binfmt_misc.automount systemd-binfmt.service systemd-firstboot.service
	systemd-pstore.service systemd-sysusers.service
	systemd-update-utmp.service systemd-update-utmp-runlevel.service
	rpcbind.service rpcbind.socket podman.service podman.socket podman-restart.service podman-auto-update.service
)

die() {
	echo "vm-image: $*" >&2
	exit 1
}

check_tools() {
	local need missing=()
	for need in debootstrap:debootstrap mke2fs:e2fsprogs ssh-keygen:openssh-client \
		unshare:util-linux flock:util-linux setpriv:util-linux mount:mount; do
		command -v "${need%:*}" >/dev/null || missing+=("${need%:*} (package ${need#*:})")
	done
	# Without it debootstrap only warns, and installs unverified packages.
	[[ -f $keyring ]] || missing+=("$keyring (package debian-archive-keyring)")
	((${#missing[@]} == 0)) || die "install what is missing:$(printf '\n  %s' "${missing[@]}")"
}

install_packages() {
	local root=$1 mirror
	mirror=$("$(dirname "${BASH_SOURCE[0]}")/debian-mirror.sh")
	debootstrap --variant=minbase --arch=amd64 --keyring="$keyring" "$suite" "$root" ${mirror:+"$mirror"}

	mount -t proc proc "$root/proc"
	printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$root/usr/sbin/policy-rc.d"
	# apt, unlike debootstrap, resolves the kernel's choice of initrd generators.
	# The generator warns that its initrd might not boot; that one is not used.
	DEBIAN_FRONTEND=noninteractive chroot "$root" \
		apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "${packages[@]}"
	chroot "$root" apt-get clean
	rm "$root/usr/sbin/policy-rc.d"
}

export_kernel() {
	local root=$1 out=$2 release
	release=$(basename "$root"/lib/modules/*)
	chroot "$root" modprobe --set-version "$release" --show-depends --all "${node_modules[@]}" >/dev/null ||
		die "kernel $release lacks a module that a node needs"
	chroot "$root" mktirfs -o /initrd -m no -M no --include-modules=virtio_pci,virtio_blk,virtio_net "$release"
	install -m 644 "$root/initrd" "$out/initrd"
	rm "$root/initrd"
	install -m 644 "$root/boot/vmlinuz-$release" "$out/vmlinuz"
}

configure_system() {
	local root=$1
	echo guest >"$root/etc/hostname"
	printf '127.0.0.1 localhost\n::1 localhost\n10.0.2.15 guest\n' >"$root/etc/hosts"
	rm -f "$root/etc/resolv.conf"
	touch "$root/etc/resolv.conf"

	cat >"$root/etc/systemd/system/guest-network.service" <<-'END'
		[Unit]
		Description=Static address without a default route
		DefaultDependencies=no
		Wants=network.target
		Before=network.target network-online.target

		[Service]
		Type=oneshot
		RemainAfterExit=yes
		ExecStart=ip address replace 10.0.2.15/24 dev eth0
		ExecStart=ip link set eth0 up

		[Install]
		WantedBy=multi-user.target
	END
	chroot "$root" systemctl enable guest-network.service systemd-journald-audit.socket
	chroot "$root" systemctl disable nfs-server.service nfs-client.target nfs-blkmap.service apparmor.service
	chroot "$root" systemctl mask "${masked_units[@]}"
	chroot "$root" systemctl set-default multi-user.target
}

configure_ssh() {
	local root=$1 out=$2
	rm -f "$root"/etc/ssh/ssh_host_*
	ssh-keygen -q -t ed25519 -N '' -C guest -f "$root/etc/ssh/ssh_host_ed25519_key"
	echo "guest $(<"$root/etc/ssh/ssh_host_ed25519_key.pub")" >"$out/known_hosts"
	ssh-keygen -q -t ed25519 -N '' -C tests -f "$out/id_ed25519"
	install -d -m 700 "$root/root/.ssh"
	mv "$out/id_ed25519.pub" "$root/root/.ssh/authorized_keys"

	cat >"$root/etc/ssh/sshd_config" <<-'END'
		HostKey /etc/ssh/ssh_host_ed25519_key
		AuthenticationMethods publickey
		PermitRootLogin prohibit-password
		UsePAM no
		# Every command of a test shares one connection.
		MaxSessions 128
	END
	# sshd starts a shell for each command, and bash is slow to start.
	chroot "$root" usermod --shell /bin/sh root
}

build() {
	local work=$1
	local root=$work/root out=$work/out
	mkdir "$root" "$out"
	install_packages "$root"
	export_kernel "$root" "$out"
	configure_system "$root"
	configure_ssh "$root" "$out"
	# The kernel's command line chooses between SELinux and AppArmor.
	chroot "$root" setfiles -F -m -e /proc /etc/selinux/default/contexts/files/file_contexts /
	umount "$root/proc"
	chroot "$root" setfiles -F -m /etc/selinux/default/contexts/files/file_contexts /proc
	# Left lazy, the inode tables would be zeroed into every overlay.
	mke2fs -q -t ext4 -E lazy_itable_init=0,lazy_journal_init=0 -d "$root" "$out/disk.img" 8G
}

main() {
	[[ $# == 1 && -n $1 && $1 != -* ]] || die "usage: $0 DIR"
	local dir version file complete=true
	dir=$(realpath -m "$1")
	version=$(sha256sum <"$0")

	mkdir -p "$(dirname "$dir")"
	command -v flock >/dev/null || check_tools
	# Locking the parent directory leaves no lock file behind.
	exec 9<"$(dirname "$dir")"
	flock 9

	for file in vmlinuz initrd disk.img id_ed25519 known_hosts "$stamp"; do
		[[ -s $dir/$file ]] || complete=false
	done
	if $complete && [[ $(<"$dir/$stamp") == "$version" ]]; then
		echo "vm-image: $dir is up to date"
		return
	fi
	if [[ -e $dir && ! -f $dir/$stamp && -n $(ls -A "$dir") ]]; then
		die "$dir exists and is not a guest image; name a new or empty directory"
	fi
	((EUID == 0)) || die "building $dir needs root; run this with sudo"
	check_tools

	local work=$dir.vm-image-partial
	rm -rf --one-file-system "$work"
	# shellcheck disable=SC2064 # The variable is gone when the trap runs.
	trap "rm -rf --one-file-system ${work@Q}" EXIT
	mkdir -m 700 "$work"

	# The build's mounts and processes end with its namespaces, and those end
	# with this script, even when it is killed. It runs in the
	# background so that a signal is handled at once.
	setpriv --pdeathsig KILL unshare --mount --pid --mount-proc --kill-child \
		env VM_IMAGE_WORK="$work" bash "$0" &
	# shellcheck disable=SC2064 # The id is that of this job.
	trap "kill -KILL $! 2>/dev/null || true; wait; exit 130" INT TERM HUP
	wait $! || die "building $dir failed"
	trap - INT TERM HUP

	echo "$version" >"$work/out/$stamp"
	# Whoever ran sudo runs the tests, and must be able to read the key.
	chown -R "${SUDO_UID:-0}:${SUDO_GID:-0}" "$work/out"
	sync "$work"/out/*
	[[ ! -e $dir ]] || mv "$dir" "$work/old"
	mv -T "$work/out" "$dir"
	echo "vm-image: built $dir"
}

if [[ $$ == 1 && -n ${VM_IMAGE_WORK:-} ]]; then
	build "$VM_IMAGE_WORK"
else
	main "$@"
fi
