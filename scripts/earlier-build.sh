#!/bin/sh
# Builds this source with the previous minor versions of Kubernetes and etcd, to test upgrades from: earlier-build.sh DIR
set -eu
kubernetes=36.8 etcd=v3.6.18

rm -rf "$1" && mkdir -p "$1"
git ls-files -co --exclude-standard | tar -c -T - | tar -x -C "$1"
cd "$1"
# Kubernetes' own modules have replace lines already, which decide.
sed -i -E "s|^(\sk8s.io/\S+ => k8s.io/\S+) v0\.\S+|\1 v0.$kubernetes|" go.mod
go mod edit -replace "k8s.io/kubernetes=k8s.io/kubernetes@v1.$kubernetes"
for module in api client/pkg client etcdctl etcdutl pkg server; do
	go mod edit -replace "go.etcd.io/etcd/$module/v3=go.etcd.io/etcd/$module/v3@$etcd"
done
go mod tidy
make build VERSION=v0.0.9
