# How a program that links Keelson is built. `keelson scaffold` copies this file into other distributions.

# One set of flags for build, vet, lint and test. With another, Go compiles 3,000 packages again.
export CGO_ENABLED := 0
export GOFLAGS := -buildvcs=false -trimpath -gcflags=all=-dwarf=false -tags=no_btrfs,no_devmapper,no_zfs,grpcnotrace

# Every version comes from go.mod, where a replacement's counts, and the build's date is that of the Kubernetes release.
module = $(shell go list -m -f '{{(or (and .Replace .Replace.Version .Replace) .).$(2)}}' $(1))
version = $(call module,$(1),Version)
KUBERNETES = $(call version,k8s.io/kubernetes)
KUBERNETES_DATE = $(call module,k8s.io/kubernetes,Time.UTC.Format "2006-01-02T15:04:05Z")
kubernetes_stamp = -X $(1).gitVersion=$(2) -X $(1).gitMajor=1 -X $(1).gitMinor=$(word 2,$(subst ., ,$(2))) \
	-X $(1).gitCommit= -X $(1).gitTreeState=archive -X $(1).buildDate=$(KUBERNETES_DATE)
CONTAINERD_STAMP = -X github.com/containerd/containerd/v2/version.Version=$(call version,github.com/containerd/containerd/v2)
STAMPS = $(CONTAINERD_STAMP) -X keelson.dev/keelson/pkg/internal/platform/version.release=$(VERSION) \
	$(call kubernetes_stamp,k8s.io/component-base/version,$(KUBERNETES)) \
	$(call kubernetes_stamp,k8s.io/client-go/pkg/version,$(KUBERNETES))

# The packer writes into the binary which packages each component's process need not initialize. SKIP_INIT=no leaves the binary
# as Go linked it, which costs a server about 80 MiB. Use it for a build that the packer cannot read, such as a PIE.
SKIP_INIT ?= yes
PACK_FLAGS = $(if $(filter no,$(SKIP_INIT)),--as-it-is)
