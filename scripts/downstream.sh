#!/bin/sh
# Builds tests/acme as its users would: a scaffolded module outside this tree, bundled with the demo's image.
# Usage: downstream.sh OUT. It leaves OUT/acme, OUT/acme-next whose secrets are rotated, and OUT/acme-unstamped from a plain `go build`.
set -eu
source=$PWD out=$PWD/$1
work=$(mktemp -d /var/tmp/keelson-downstream-XXXXXX)
trap 'rm -rf "$work"' EXIT

bin/keelson scaffold "$work" --module example.com/acme --source "$source"
cd "$work"
go list -export . >/dev/null # compiles the scaffold's own main.go
cp "$source/tests/acme/main.go" .
build() {
	env -u GOFLAGS -u CGO_ENABLED -u MAKEFLAGS make --silent VERSION="$1" KEELSON="$source/bin/keelson" IMAGES="$out/demo.tar"
	mv bin/acme "$out/$2"
}
build v7.0.0 acme
sed -i 's/name + ".csv"/name + "-2.csv"/; s/"-2.csv", Mint/"-2.csv", Replaces: name + ".csv", Mint/' main.go
build v7.1.0 acme-next
go build -ldflags '-s -w' -o plain .
"$source/bin/keelson" bundle --binary plain "$out/acme-unstamped"
