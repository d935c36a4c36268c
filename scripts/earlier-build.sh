#!/bin/sh
# Builds this source with the previous minor versions of Kubernetes, etcd and containerd, to test upgrades from: earlier-build.sh PAYLOAD DIR
set -eu
kubernetes=36.8 etcd=v3.6.18
others="github.com/containerd/containerd/v2@v2.3.8 github.com/containerd/containerd/api@v1.11.1 go.etcd.io/raft/v3@v3.6.0 go.etcd.io/bbolt@v1.4.4
	github.com/olekukonko/tablewriter@v0.0.5 github.com/google/cel-go@v0.26.0 github.com/opencontainers/cgroups@v0.0.6
	k8s.io/kube-openapi@v0.0.0-20260319004828-5883c5ee87b9 github.com/container-storage-interface/spec@v1.9.0"

rm -rf "$2" && mkdir -p "$2/.build"
git ls-files -co --exclude-standard | tar -c -T - | tar -x -C "$2"
cp -R "$1" "$2/.build/payload" # whose programs work with both
cd "$2"
# Kubernetes' own modules have replace lines already, which decide.
sed -i -E "s|^(\sk8s.io/\S+ => k8s.io/\S+) v0\.\S+|\1 v0.$kubernetes|" go.mod
go mod edit -replace "k8s.io/kubernetes=k8s.io/kubernetes@v1.$kubernetes"
for module in api client/pkg client etcdctl etcdutl pkg server; do
	go mod edit -replace "go.etcd.io/etcd/$module/v3=go.etcd.io/etcd/$module/v3@$etcd"
done
for module in $others; do
	go mod edit -replace "${module%@*}=$module"
done
# That containerd's commands take no context.
sed -i 's/Run(context.Background(), os.Args)/Run(os.Args)/' pkg/internal/app/upstream/upstream.go pkg/internal/app/upstream/runtime.go
sed -i '/"context"$/d' pkg/internal/app/upstream/upstream.go
# That etcd's records have plain fields, and decode themselves.
sed -i -E 's/\.Get(Type|Crc|Data|Index)\(\)/.\1/g; s/proto\.Unmarshal\((record.Data), &(\w+)\)/\2.Unmarshal(\1)/; /protobuf\/proto"/d' pkg/internal/host/etcdlog/etcdlog.go
sed -i -E 's/proto\.Unmarshal\(revision, &pair\)/pair.Unmarshal(revision)/; /protobuf\/proto"/d' pkg/internal/lifecycle/backup/nodes.go
sed -i 's/mvccpb.Event_DELETE/mvccpb.DELETE/' pkg/internal/cluster/etcd/store.go
go mod tidy
make -o payload build VERSION=v0.0.9
