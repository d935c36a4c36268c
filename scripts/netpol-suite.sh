#!/bin/sh
# Builds upstream's NetworkPolicy specs, their runner and the program of their pods: netpol-suite.sh DIRECTORY
set -eu
out=${1:?usage: $0 DIRECTORY}

# They need a few modules that the product does not. A copy of go.mod takes those and keeps every other
# version, so what the product has compiled is not compiled again.
mkdir -p "$out"
cp go.mod go.sum "$out/"
export GOFLAGS="${GOFLAGS:-} -modfile=$out/go.mod -mod=mod"

go test -vet=off -c -ldflags '-s -w' -o "$out/suite.test" ./tests/netpol/testdata/suite
go build -ldflags '-s -w' -o "$out/" github.com/onsi/ginkgo/v2/ginkgo k8s.io/kubernetes/test/images/agnhost
