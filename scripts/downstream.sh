#!/bin/sh
# Builds tests/acme as its users would: a scaffolded module outside this tree, bundled with the demo's image.
# Usage: downstream.sh OUT. It leaves OUT/acme, and OUT/acme-unstamped from a plain `go build`.
set -eu
source=$PWD out=$PWD/$1
work=$(mktemp -d /var/tmp/keelson-downstream-XXXXXX)
trap 'rm -rf "$work"' EXIT

bin/keelson scaffold "$work" --module example.com/acme --source "$source"
cd "$work"
go list -export . >/dev/null # compiles the scaffold's own main.go
cp "$source/tests/acme/main.go" .
env -u GOFLAGS -u CGO_ENABLED -u MAKEFLAGS make --silent VERSION=v7.0.0 KEELSON="$source/bin/keelson" IMAGES="$out/demo.tar"
mv bin/acme "$out/acme"
go build -ldflags '-s -w' -o plain .
"$source/bin/keelson" bundle --binary plain "$out/acme-unstamped"
