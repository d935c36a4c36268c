#!/usr/bin/env bash
# Turns built files into a release. `make release` runs it.
#
#   scripts/release.sh DIR VERSION TOOLS NATIVE-FILE ARCH=FILE...
#
# TOOLS holds nfpm and inventory. SIGNING_KEY names a minisign secret key.
set -euo pipefail
export LC_ALL=C TZ=UTC
umask 022

die() {
	echo "release: $*" >&2
	exit 1
}

(($# >= 5)) || die "usage: $0 DIR VERSION TOOLS NATIVE-FILE ARCH=FILE..."
dir=$(realpath -m "$1") version=$2 tools=$(realpath "$3") native=$4
shift 4
[[ $version =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.]+)?$ ]] || die "VERSION is $version; write it like v0.2.0 or v0.2.0-rc.1"
[[ ! -e $dir || -f $dir/SHA256SUMS || -z $(ls -A "$dir") ]] || die "$dir exists and is not a release; name a new or empty directory"
[[ -z ${SIGNING_KEY:-} || -f $SIGNING_KEY ]] || die "SIGNING_KEY names no file; make a key with: minisign -G"
# Every time in a release is this one.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct)}
export SOURCE_DATE_EPOCH

mkdir -p "$(dirname "$dir")"
work=$(mktemp -d "$dir.partial-XXXXXX")
trap 'rm -rf "$work"' EXIT
out=$work/out tree=$work/tree
mkdir -p "$out" "$tree/share/man/man1" "$tree/share/completions"
cp -r LICENSE packaging/package packaging/systemd "$tree"

"$native" __man "$tree/share/man/man1"
gzip -9n "$tree"/share/man/man1/*
for shell in bash zsh fish; do
	"$native" completion "$shell" >"$tree/share/completions/keelson.$shell"
done
tar -C "$tree/share" --sort=name --mtime="@$SOURCE_DATE_EPOCH" --owner=0 --group=0 --numeric-owner -c man completions |
	gzip -9n >"$out/keelson-man-and-completions.tar.gz"
install -m 755 scripts/install.sh "$out"

# library NAME PACKAGE describes a C library that runc or pause is linked with.
library() {
	local copyright=/usr/share/doc/${2%:*}/copyright
	cat "$copyright" /usr/share/common-licenses/LGPL-2.1 >"$work/$1.licence" || die "a release is built on Debian or Ubuntu, with $2 and its documentation"
	echo "$1=$(dpkg-query -W -f '${Version}' "$2")=$work/$1.licence"
}

# The dashboard's, in the same form.
web=$(npm ls --prefix pkg/internal/ops/dashboard/web --omit=dev --all --parseable --long | sed -En 's|^(.*/node_modules/[^:]*):(.*)@([^@:]*).*|\2=\3=\1/LICENSE|p')
mapfile -t web_libraries <<<"$web"

# The module that the ingress stack's CRDs come from.
traefik=$(go list -C scripts/traefik -m -f '{{.Path}}={{.Version}}={{.Dir}}/LICENSE.md' github.com/traefik/traefik/v3)

for built; do
	arch=${built%%=*} name=keelson-${built%%=*}
	install -m 755 "${built#*=}" "$out/$name"
	(cd "$out" && sha256sum "$name" >"$name.sha256")
	libc=libc6-dev-$arch-cross
	[[ $arch != "$(dpkg --print-architecture)" ]] || libc=libc6-dev:$arch
	glibc=$(library glibc "$libc")
	seccomp=$(library libseccomp "libseccomp-dev:$arch")
	"$tools/inventory" "$out/$name" "$version" "$out/$name.cdx.json" "$out/$name.licenses.txt" "$glibc" "$seccomp" "$traefik" "${web_libraries[@]}"

	ln -f "$out/$name" "$tree/keelson"
	cp "$out/$name.licenses.txt" "$tree/licenses.txt"
	chmod -R u=rwX,go=rX "$tree"
	for format in deb rpm; do
		(cd "$tree" && ARCH=$arch VERSION=$version "$tools/nfpm" package -f package/nfpm.yaml -p "$format" -t "$out" >/dev/null)
	done
done

cd "$out"
sha256sum -- * >"$work/SHA256SUMS"
mv "$work/SHA256SUMS" .
cd "$OLDPWD"
if [[ -n ${SIGNING_KEY:-} ]]; then
	signed=("$out/SHA256SUMS")
	for built; do signed+=("$out/keelson-${built%%=*}"); done
	# The default comment would hold the time.
	minisign -S -s "$SIGNING_KEY" -t "keelson $version" -m "${signed[@]}"
else
	echo "release: NOT SIGNED, because SIGNING_KEY names no key" >&2
fi
[[ ! -e $dir ]] || mv "$dir" "$work/old"
mv -T "$out" "$dir"
echo "release: $version is in $dir"
