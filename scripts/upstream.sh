#!/bin/sh
# Builds programs of upstream's modules that tests need: upstream.sh DIRECTORY NAME=PACKAGE...
# A name that ends in .test is the package's test suite.
set -eu
out=${1:?usage: $0 DIRECTORY NAME=PACKAGE...}
shift

# They need a few modules that the product does not. A copy of go.mod takes those and keeps every other
# version, so what the product has compiled is not compiled again.
mkdir -p "$out"
cp go.mod go.sum "$out/"
export GOFLAGS="${GOFLAGS:-} -modfile=$out/go.mod -mod=mod"

for program; do
	name=${program%%=*} package=${program#*=}
	case $name in
	*.test) go test -vet=off -c -ldflags "-s -w ${STAMPS:-}" -o "$out/$name" "$package" ;;
	*) go build -ldflags "-s -w ${STAMPS:-}" -o "$out/$name" "$package" ;;
	esac
done
