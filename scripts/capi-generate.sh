#!/bin/sh
# Generates the Cluster API providers' deep copies, CRDs and roles: capi-generate.sh CONTROLLER-GEN [--check]
# With --check it changes nothing, and fails if what is committed differs.
set -eu
generator=${1:?usage: $0 CONTROLLER-GEN [--check]}
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

for provider in bootstrap control-plane; do
	package=$(echo $provider | tr -d -)
	types=pkg/apis/capi/$package/v1 manifests=packaging/capi/$provider
	"$generator" object crd "paths=./$types" "output:object:dir=$out/$types" "output:crd:dir=$out/$manifests"
	# No marker can say that a list's items are mappings of any shape. Another item would be one that the manager cannot read.
	sed -i -z -E 's/(type: array\n *)(x-kubernetes-preserve-unknown-fields: true)/\1items: {type: object, \2}/g' "$out/$manifests"/*
	if [ "${2:-}" != --check ]; then
		cp -R "$out/." . # the controller does not compile without the deep copies
	fi
	"$generator" "rbac:roleName=keelson-$provider" "paths=./pkg/internal/provision/capi/$package" "output:dir=$out/$manifests"
	if [ "${2:-}" != --check ]; then
		cp -R "$out/." .
	elif ! diff -u "$types/zz_generated.deepcopy.go" "$out/$types/zz_generated.deepcopy.go" || ! diff -ru "$manifests" "$out/$manifests"; then
		echo "The generated files are out of date; run make generate." >&2
		exit 1
	fi
done
