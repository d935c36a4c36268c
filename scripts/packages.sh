#!/bin/sh
# Makes sure that the system packages for one purpose are there: packages.sh build|web|cross|release|test-release|run|unit|lint|browser|cilium|addons|disks|specs|ssh|cloud-init|vm
# As root it installs what is missing. Otherwise it prints the command and fails.
set -eu
PATH=$PATH:/usr/sbin:/sbin

debian='' fedora='' prepare=''

# need DEBIAN FEDORA TEST...: asks for the packages unless the test succeeds.
need() {
	on_debian=$1 on_fedora=$2
	shift 2
	if ! "$@" >/dev/null 2>&1; then
		debian="$debian $on_debian" fedora="$fedora $on_fedora"
	fi
}

# links HEADER FLAGS...: can a static C program be built with this header?
links() {
	header=$1
	shift
	printf '#include <%s>\nint main(void) { return 0; }\n' "$header" | "${CC:-cc}" -static -x c - -o /dev/null "$@"
}

case ${1:-} in
build)
	need 'gcc libc6-dev' 'gcc glibc-static' links stdio.h
	need libseccomp-dev 'libseccomp-devel libseccomp-static' links seccomp.h -lseccomp
	need pkg-config pkgconf-pkg-config command -v pkg-config
	;;
web)
	need npm npm command -v npm
	;;
browser)
	need chromium chromium command -v chromium
	need firefox-esr firefox command -v firefox
	need fonts-noto-core google-noto-sans-fonts sh -c "fc-list | grep -q NotoSans"
	;;
cross)
	# For the architecture that ARCH names, with the compiler that CC does.
	need "$(echo "gcc-${CC%-gcc}" | tr _ -) libc6-dev-$ARCH-cross" '' links stdio.h
	need "libseccomp-dev:$ARCH" '' links seccomp.h -lseccomp
	need pkg-config '' command -v pkg-config
	command -v apt-get >/dev/null || [ -z "$debian" ] || {
		echo "Building for another architecture needs Debian's packages:$debian" >&2
		exit 1
	}
	prepare="dpkg --add-architecture $ARCH && "
	;;
release)
	need minisign minisign command -v minisign
	;;
test-release)
	need qemu-user qemu-user command -v qemu-aarch64
	need rpm rpm command -v rpm
	need man-db man-db command -v man
	need zsh zsh command -v zsh
	need fish fish command -v fish
	;;
run)
	need nftables nftables command -v nft
	need mount util-linux command -v mount
	need iproute2 iproute command -v ip
	need curl curl command -v curl
	;;
unit)
	need openssh-client openssh-clients command -v ssh
	;;
lint)
	need shellcheck ShellCheck command -v shellcheck
	;;
cilium)
	need clang-19 clang19 command -v clang-19
	need iptables iptables command -v iptables
	need ipset ipset command -v ipset
	;;
addons)
	need iptables iptables command -v iptables
	;;
disks)
	need e2fsprogs e2fsprogs command -v mkfs.ext4
	need mount util-linux command -v losetup
	;;
specs)
	need mmdebstrap mmdebstrap command -v mmdebstrap
	need debian-archive-keyring debian-keyring test -f /usr/share/keyrings/debian-archive-keyring.gpg
	;;
ssh)
	need openssh-server openssh-server command -v sshd
	need openssh-client openssh-clients command -v ssh
	need sudo sudo command -v sudo
	;;
cloud-init)
	for module in configobj jinja2 jsonpatch jsonschema netifaces oauthlib requests serial yaml; do
		need "python3-$module" "python3-$module" /usr/bin/python3 -c "import $module"
	done
	;;
vm)
	need qemu-system-x86 qemu-system-x86-core command -v qemu-system-x86_64
	need qemu-utils qemu-img command -v qemu-img
	need debootstrap debootstrap command -v debootstrap
	need debian-archive-keyring debian-keyring test -f /usr/share/keyrings/debian-archive-keyring.gpg
	need e2fsprogs e2fsprogs command -v mke2fs
	need openssh-client openssh-clients command -v ssh
	;;
*)
	echo "usage: $0 build|web|cross|release|test-release|run|unit|lint|browser|cilium|addons|disks|specs|ssh|cloud-init|vm" >&2
	exit 2
	;;
esac
[ -n "$debian" ] || exit 0

if command -v apt-get >/dev/null; then
	install="${prepare}apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends$debian"
elif command -v dnf >/dev/null; then
	install="dnf install -y$fedora"
else
	echo "Packages are missing. Install what Debian calls:$debian" >&2
	exit 1
fi

if [ "$(id -u)" -ne 0 ]; then
	printf "Packages are missing. Run this, and then make again:\n  sudo sh -c '%s'\n" "$install" >&2
	exit 1
fi
echo "Installing missing packages: $install" >&2
sh -c "$install" >&2
