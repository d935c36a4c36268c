VERSION ?= v0.1.0-dev

include scripts/keelson.mk

OUT := .build
NATIVE := $(shell go env GOHOSTARCH)
ARCH := $(NATIVE)
ARCHES := amd64 arm64
DIST := dist
ifeq ($(ARCH),$(NATIVE))
FILE := bin/keelson
PARTS := $(OUT)
TOOLCHAIN := @scripts/packages.sh build
else
FILE := bin/keelson-$(ARCH)
PARTS := $(OUT)/$(ARCH)
TRIPLE := $(subst arm64,aarch64,$(subst amd64,x86_64,$(ARCH)))-linux-gnu
CC := $(TRIPLE)-gcc
TARGET := GOARCH=$(ARCH) CC=$(CC) PKG_CONFIG_LIBDIR=/usr/lib/$(TRIPLE)/pkgconfig
TOOLCHAIN := @ARCH=$(ARCH) CC=$(CC) scripts/packages.sh cross
endif
PAYLOAD := $(PARTS)/payload
CNI_PLUGINS := main/bridge ipam/host-local meta/portmap meta/bandwidth
PROGRAMS := runc containerd-shim-runc-v2 $(notdir $(CNI_PLUGINS)) crictl
WEB := pkg/internal/ops/dashboard/web
# These link every upstream component, which no unit test does.
HEAVY := /upstream$$\|/pkg/cli$$\|/cmd/keelson$$

traefik = $(shell go list -C scripts/traefik -m -f '{{.$(1)}}' github.com/traefik/traefik/v3)
PAUSE_DIR = $(call module,k8s.io/kubernetes,Dir)/build/pause
PAUSE = $(shell sed -n 's/^TAG ?= //p' '$(PAUSE_DIR)/Makefile')
PAYLOAD_STAMPS = $(CONTAINERD_STAMP) \
	-X github.com/containernetworking/plugins/pkg/utils/buildversion.BuildVersion=$(call version,github.com/containernetworking/plugins) \
	-X sigs.k8s.io/cri-tools/pkg/version.Version=$(call version,sigs.k8s.io/cri-tools)

.NOTPARALLEL:
.PHONY: build modules payload release fleet capi controller-gen demo downstream faulty compile run test test-manual next-build test-unit test-api test-e2e test-extended test-power-cuts test-servers test-day-two test-accidents test-audit test-doors test-control test-released soak specs conformance test-conformance test-network-policy test-vip test-cilium test-addons test-ingress test-dashboard screenshot test-fleet test-fleet-vm capi-rig test-capi test-capi-extended test-vm test-release bench bench-scale bench-churn bench-dashboard bench-fleet bench-fleet-of baseline generate lint clean

## build: bin/keelson, with its payload; for another ARCH, bin/keelson-ARCH
build: payload
	$(TARGET) go build -ldflags '-s -w $(STAMPS)' -o $(PARTS)/keelson ./cmd/keelson
	go build -o $(OUT)/pack ./pkg/internal/app/programs/pack
	$(OUT)/pack $(PACK_FLAGS) $(FILE) $(PARTS)/keelson $(addprefix $(PAYLOAD)/,$(PROGRAMS)) $(PAYLOAD)/pause=$(PAUSE) \
		$(PAYLOAD)/coredns=$(call version,github.com/coredns/coredns) $(PAYLOAD)/sandbox=$(VERSION) $(PAYLOAD)/balancer=$(VERSION) \
		$(PAYLOAD)/gateway-api.yaml=$(call version,sigs.k8s.io/gateway-api) $(PAYLOAD)/traefik.yaml=$(call traefik,Version) $(PAYLOAD)/dashboard.tar=$(VERSION)

modules:
	go mod download k8s.io/kubernetes sigs.k8s.io/gateway-api
	go mod download -C scripts/traefik github.com/traefik/traefik/v3

$(WEB)/node_modules: $(WEB)/package-lock.json
	@scripts/packages.sh web
	npm ci --prefix $(WEB) --ignore-scripts --no-audit --no-fund --include=dev
	@touch $@

payload: modules $(WEB)/node_modules
	$(TOOLCHAIN)
	$(TARGET) go build -ldflags '-s -w $(PAYLOAD_STAMPS)' -o $(PAYLOAD)/ ./cmd/coredns ./pkg/internal/app/programs/sandbox ./pkg/internal/app/programs/balancer \
		sigs.k8s.io/cri-tools/cmd/crictl \
		$(addprefix github.com/containernetworking/plugins/plugins/,$(CNI_PLUGINS))
	$(TARGET) go build -ldflags '-s -w $(PAYLOAD_STAMPS)' -tags no_grpc,grpcnotrace -o $(PAYLOAD)/ github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2
	@rm -f $(PAYLOAD)/runc # Go does not notice that a C library has changed
	$(TARGET) CGO_ENABLED=1 go build -tags seccomp,urfave_cli_no_docs,netgo,osusergo \
		-ldflags '-s -w -linkmode external -extldflags -static' -o $(PAYLOAD)/ github.com/opencontainers/runc
	$(CC) -Os -static -s -DVERSION=v$(PAUSE) -o $(PAYLOAD)/pause '$(PAUSE_DIR)/linux/pause.c'
	awk 'FNR == 1 { print "---" } 1' $(sort $(filter-out %safeupgrades.yaml,$(wildcard $(call module,sigs.k8s.io/gateway-api,Dir)/config/crd/standard/*.yaml))) > $(PAYLOAD)/gateway-api.yaml
	cat '$(call traefik,Dir)/docs/content/reference/dynamic-configuration/kubernetes-crd-definition-v1.yml' > $(PAYLOAD)/traefik.yaml
	scripts/web-libraries.sh $(WEB)/node_modules $(PAYLOAD)/dashboard.tar

## release: the files for each of ARCHES, their packages, SBOM and licences, in DIST; signed if SIGNING_KEY names a minisign key
release:
	@scripts/packages.sh release
	for arch in $(sort $(NATIVE) $(ARCHES)); do $(MAKE) build ARCH=$$arch || exit; done
	go build -o $(OUT)/ ./pkg/internal/app/programs/inventory
	go build -C scripts/packager -ldflags '-s -w' -o ../../$(OUT)/ github.com/goreleaser/nfpm/v2/cmd/nfpm
	scripts/release.sh '$(DIST)' '$(VERSION)' $(OUT) bin/keelson $(foreach arch,$(ARCHES),$(arch)=bin/keelson$(filter-out -$(NATIVE),-$(arch)))

## fleet: bin/keelson-fleet-OS-ARCH, which has `keelson fleet` and the commands that go through the API, for each of SYSTEMS
SYSTEMS := darwin-arm64 darwin-amd64 windows-amd64 linux-amd64
build_fleet = go build -ldflags '-s -w -X main.version=$(VERSION)' -o $(1) ./pkg/internal/app/programs/fleet
fleet:
	for system in $(SYSTEMS); do (export GOOS=$${system%-*} GOARCH=$${system#*-}; $(call build_fleet,bin/keelson-fleet-$$system$$(go env GOEXE))) || exit; done

## capi: the providers for Cluster API as a repository of clusterctl, with their image for each of ARCHES, in DIST/capi
CAPI_IMAGE := localhost/keelson/capi:$(subst +,_,$(VERSION))
capi:
	for arch in $(ARCHES); do GOARCH=$$arch go build -ldflags '-s -w -X keelson.dev/keelson/pkg/internal/platform/version.release=$(VERSION)' \
		-o $(OUT)/keelson-capi-$$arch ./cmd/keelson-capi || exit; done
	go run ./pkg/internal/app/programs/capirelease packaging/capi '$(DIST)/capi' '$(VERSION)' '$(CAPI_IMAGE)' $(foreach arch,$(ARCHES),$(arch)=$(OUT)/keelson-capi-$(arch))

demo:
	go build -ldflags '-s -w' -o $(OUT)/demo ./cmd/demo
	go run ./cmd/demo-image $(OUT)/demo $(OUT)/demo.tar

compile:
	@scripts/compile.sh ./cmd/keelson ./cmd/coredns sigs.k8s.io/cri-tools/cmd/crictl

## run: boot a server in a sandbox, start the demo app and show it answering
run: compile build demo
	@scripts/packages.sh run
	@scripts/demo.sh bin/keelson $(OUT)/demo.tar

## test: unit tests, the public API's, end-to-end tests, and a few of upstream's conformance tests
test: test-unit test-api test-e2e test-conformance

# Charts are compared with Helm itself, which Debian does not package.
test-unit: export PATH := $(PATH):$(CURDIR)/$(OUT)/helm/bin
test-unit:
	@scripts/packages.sh run && scripts/packages.sh unit
	@command -v helm >/dev/null || micromamba create -q -y -p '$(CURDIR)/$(OUT)/helm' -c conda-forge kubernetes-helm || \
		echo 'SKIPPED: the comparison of chart values with Helm. It needs helm, or micromamba to install it.' >&2
	go test -vet=off $$(go list ./... | grep -v '$(HEAVY)\|/tests/\|/cmd/coredns$$') ./tests/internal/rig

## test-api: the examples, and that nothing promised has changed; with UPDATE=1 it records what is new
test-api: build
	KEELSON_TEST_BUILD='$(CURDIR)' UPDATE=$(UPDATE) go test -vet=off -count=1 ./pkg/cli ./tests/promises

# Sandboxes need root. The tests are compiled as the caller, so that no cache is left owned by root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
define suite
	@scripts/packages.sh run
	go test -vet=off -c -o $(OUT)/$(1).test ./tests/$(1)
	$(SUDO) env KEELSON_TEST_BUILD='$(CURDIR)' $(2) $(OUT)/$(1).test -test.v $(3)
endef

downstream: build demo
	scripts/downstream.sh $(OUT)

faulty: build
	go build -ldflags '-s -w $(STAMPS)' -o $(OUT)/faulty ./tests/faulty

test-e2e: faulty demo
	@scripts/packages.sh ssh
	$(call suite,e2e,POWER_CUTS=3 SEED=$(SEED),-test.timeout 30m -test.parallel 2 -test.run '$(RUN)')

## test-extended: a downstream distribution, a change of build, changes to a host's network, and the config's options
test-extended: downstream
	$(call suite,e2e,EXTENDED=1,-test.timeout 30m -test.parallel 2 -test.run '$(or $(RUN),^TestExtended)')

next-build: build
	$(MAKE) -o payload build VERSION=v99.0.0 PARTS=$(OUT)/next-parts PAYLOAD=$(PAYLOAD) FILE=$(OUT)/next-keelson

## test-manual: the manual's task pages, word for word
test-manual: next-build demo
	@scripts/packages.sh ssh
	$(call suite,e2e,MANUAL=1,-test.timeout 60m -test.parallel 2 -test.run '$(or $(RUN),^TestManual)')

## test-power-cuts: twenty power cuts during a first boot
test-power-cuts: build demo
	$(call suite,e2e,POWER_CUTS=20 SEED=$(SEED),-test.timeout 60m -test.parallel 2 -test.run TestPowerCutDuringFirstBoot)

## test-servers: servers that fail, join and leave, and every address family
test-servers: downstream
	$(call suite,e2e,LONG=1,-test.timeout 120m -test.parallel 1 -test.run '$(or $(RUN),^TestLong)')

## test-day-two: upgrades, snapshots, repairs and certificates; it needs SeaweedFS's weed on the PATH
test-day-two: faulty demo
	@scripts/packages.sh disks
	scripts/earlier-build.sh $(PAYLOAD) $(OUT)/earlier
	$(call suite,e2e,DAY_TWO=1 PATH="$$PATH",-test.timeout 120m -test.parallel 1 -test.run '$(or $(RUN),^TestDayTwo)')

## test-doors: what a neighbour on the LAN, a pod, a revoked token and a removed server must not get
test-doors: build demo
	$(call suite,e2e,DOORS=1,-test.timeout 60m -test.parallel 2 -test.run '$(or $(RUN),^TestDoors)')

## test-control: commands from a host that has only a kubeconfig, node settings, and a rollback of the cluster
test-control: build demo
	$(call build_fleet,$(OUT)/keelson-fleet)
	$(call suite,e2e,CONTROL=1,-test.timeout 60m -test.parallel 2 -test.run '$(or $(RUN),^TestControl)')

## test-audit: each control broken alone, and the audit beside the kube-bench that KUBE_BENCH names, with its directory cfg beside it
test-audit: build
	$(call suite,e2e,AUDIT=1 KUBE_BENCH='$(abspath $(KUBE_BENCH))',-test.timeout 90m -test.parallel 2 -test.run '$(or $(RUN),^TestAudit)')

## test-accidents: what a tired operator does to a cluster, and the procedures of the manual
test-accidents: build demo
	@scripts/packages.sh disks
	STORIES=1000 go test -vet=off -count=1 -timeout 30m ./pkg/internal/stacks/engine -run TestNothingIsDeleted
	$(call suite,e2e,ACCIDENTS=1,-test.timeout 120m -test.parallel 2 -test.run '$(or $(RUN),^TestAccident)')

## test-released: the upgrade of a cluster that the commit RELEASED has made, and the restore of its snapshot
RELEASED := cadfec3
test-released: build demo
	scripts/released-build.sh $(RELEASED) $(OUT)/released
	$(call suite,e2e,RELEASED=1,-test.timeout 60m -test.parallel 1 -test.run '$(or $(RUN),^TestReleased)')

## soak: FAULTS random faults and accidents on five nodes under load; SEED replays a run
FAULTS := 200
soak: build demo
	@scripts/packages.sh disks
	$(call suite,e2e,FAULTS=$(FAULTS) SEED=$(SEED),-test.timeout 0 -test.run TestSoak)

# Upstream's end-to-end suite, and what the images of its pods are made of.
SPECS := $(OUT)/specs
specs: build
	@scripts/packages.sh specs
	STAMPS='$(STAMPS)' scripts/upstream.sh $(SPECS) e2e.test=k8s.io/kubernetes/test/e2e agnhost=k8s.io/kubernetes/test/images/agnhost \
		nnp=k8s.io/kubernetes/test/images/nonewprivs etcd=go.etcd.io/etcd/server/v3 sample-apiserver=k8s.io/sample-apiserver
	test $(SPECS)/root.tar -nt scripts/spec-root.sh && test $(SPECS)/root.tar -nt scripts/debian-root.sh || $(SUDO) scripts/spec-root.sh $(SPECS)/root.tar
run_specs = $(call suite,conformance,KUBERNETES_SOURCE='$(call module,k8s.io/kubernetes,Dir)' FOCUS='$(FOCUS)' PROCS=$(PROCS),-test.timeout 0 -test.run '$(1)')

## conformance: upstream's conformance tests on a server and two agents; it goes on where it left off
conformance: specs
	$(call run_specs,TestConformance)

test-conformance: specs
	$(call run_specs,TestQuick|TestResults)

## test-network-policy: upstream's NetworkPolicy specs on a server and an agent
test-network-policy: specs
	$(call run_specs,TestNetworkPolicy)

## test-vip: floating addresses; their fail-over too, if KUBE_VIP_IMAGE names an image archive of kube-vip
test-vip: build demo
	$(call suite,e2e,KUBE_VIP_IMAGE='$(abspath $(KUBE_VIP_IMAGE))',-test.timeout 30m -test.parallel 1 -test.run TestVIP)

## test-cilium: Cilium, built from its module, between two nodes
CILIUM = go list -C tests/cilium/tools -m -f '{{.$(1)}}' github.com/cilium/cilium
test-cilium: build demo
	@scripts/packages.sh cilium
	go mod download -C tests/cilium/tools github.com/cilium/cilium
	go build -C tests/cilium/tools -tags osusergo,ipam_provider_operator -o ../../../$(OUT)/cilium/ \
		-ldflags "-s -w -X github.com/cilium/cilium/pkg/version.ciliumVersion=$$($(call CILIUM,Version) | tr -d v)" tool
	$(call suite,e2e,CILIUM_PROGRAMS='$(CURDIR)/$(OUT)/cilium' CILIUM_SOURCE="$$($(call CILIUM,Dir))" CLANG="$$(command -v clang-19)",-test.timeout 40m -test.run 'TestCilium/$(RUN)')

## test-addons: Helm, PostgreSQL, nginx, Traefik, Prometheus, crun, nvidia-ctk, a registry and OpenRC; cert-manager too, if CERT_MANAGER names a directory with its programs and its chart
ADDONS := $(OUT)/addons
test-addons: build demo
	@scripts/packages.sh specs && scripts/packages.sh addons
	test $(ADDONS)/debian.tar -nt scripts/addon-root.sh && test $(ADDONS)/debian.tar -nt scripts/debian-root.sh || $(SUDO) scripts/addon-root.sh $(ADDONS)/debian.tar
	test -d $(ADDONS)/conda || micromamba create -q -y -p '$(CURDIR)/$(ADDONS)/conda' -c conda-forge kubernetes-helm prometheus traefik=3.7.1
	test -d $(ADDONS)/crun || micromamba create -q -y -p '$(CURDIR)/$(ADDONS)/crun' -c conda-forge crun
	CGO_ENABLED=1 go build -C tests/e2e/tools -ldflags '-s -w' -o ../../../$(ADDONS)/ tool
	$(call suite,e2e,ADDONS='$(CURDIR)/$(ADDONS)' CERT_MANAGER='$(abspath $(CERT_MANAGER))',-test.timeout 60m -test.parallel 2 -test.run '$(or $(RUN),^TestAddons)')

# The part of test-addons with Traefik under the profile cis
test-ingress:
	$(MAKE) test-addons RUN=TestAddonsIngress

## test-dashboard: the dashboard of three nodes in headless Chromium, and then its benchmark; a picture of every page is left in PICTURES
PICTURES := $(OUT)/pictures
test-dashboard: build demo
	@scripts/packages.sh browser
	$(call suite,dashboard,PICTURES='$(abspath $(PICTURES))' PATH="$$PATH",-test.timeout 60m -test.run '$(RUN)')
	$(if $(RUN),,$(call benchmark,dashboard))

## screenshot: the README's picture of the dashboard
screenshot: build demo
	@scripts/packages.sh browser
	$(call suite,dashboard,SCREENSHOT='$(CURDIR)/docs/dashboard.png' PATH="$$PATH",-test.run TestScreenshot)

## test-fleet: `keelson fleet` against sandbox hosts that run OpenSSH, and then against a guest with systemd
test-fleet: fleet next-build demo
	@scripts/packages.sh ssh
	$(call build_fleet,$(OUT)/keelson-fleet)
	scripts/earlier-build.sh $(PAYLOAD) $(OUT)/earlier
	$(call suite,fleet,SEED=$(SEED),-test.timeout 90m -test.run '$(RUN)')
	$(if $(RUN),,$(MAKE) test-fleet-vm)

test-fleet-vm: build
	@scripts/packages.sh vm
	$(SUDO) scripts/vm-image.sh $(OUT)/vm
	$(call suite,guest,VM_IMAGE='$(CURDIR)/$(OUT)/vm',-test.timeout 120m -test.run TestFleet)

capi-rig: build demo
	@scripts/packages.sh cloud-init
	scripts/first-boot-tools.sh $(OUT)/first-boot
	$(MAKE) capi ARCHES=$(NATIVE) DIST=$(OUT)
	go build -C tests/capi/tools -ldflags '-s -w' -o ../../../$(OUT)/cluster-api/ tool
run_capi = $(call suite,capi,VM_IMAGE='$(CURDIR)/$(OUT)/vm' CAPI_SOURCE="$$(go list -C tests/capi/tools -m -f '{{.Dir}}' sigs.k8s.io/cluster-api)",-test.timeout 120m -test.run '$(or $(RUN),$(1))')

## test-capi: the providers and Cluster API's own controllers on a Keelson node, with sandbox hosts for machines
test-capi: capi-rig
	$(call run_capi,TestProviders|TestMove|TestAccidents)

## test-capi-extended: the providers' upgrade to a new minor version, and Ignition's data on a guest with systemd
test-capi-extended: capi-rig
	@scripts/packages.sh vm
	$(SUDO) scripts/vm-image.sh $(OUT)/vm
	scripts/earlier-build.sh $(PAYLOAD) $(OUT)/earlier
	$(call run_capi,TestMinorUpgrade|TestIgnitionAndSystemd)

## test-vm: whole hosts under QEMU, with systemd, cgroup v2, SELinux and AppArmor; a container too, if IMAGE names an archive of the Dockerfile's
test-vm: demo
	@scripts/packages.sh vm
	$(SUDO) scripts/vm-image.sh $(OUT)/vm
	$(MAKE) release ARCHES=amd64 DIST=$(OUT)/next VERSION=v99.0.0
	$(MAKE) release ARCHES=amd64 DIST=$(OUT)/release
	$(call suite,guest,VM_IMAGE='$(CURDIR)/$(OUT)/vm' IMAGE='$(abspath $(IMAGE))',-test.timeout 280m -test.parallel 2 -test.run '$(RUN)')

## test-release: a release made twice, its signatures, SBOM, licences and packages, and its arm64 file under emulation
test-release: demo
	@scripts/packages.sh release && scripts/packages.sh test-release
	minisign -G -f -W -p $(OUT)/test-key.pub -s $(OUT)/test-key >/dev/null
	$(MAKE) release DIST=$(OUT)/release SIGNING_KEY=$(OUT)/test-key
	rm -rf $(OUT)/elsewhere && mkdir $(OUT)/elsewhere
	git ls-files -co --exclude-standard | tar -c -T - | (umask 077 && tar -x --no-same-permissions -m -C $(OUT)/elsewhere)
	umask 077 && TZ=Asia/Tokyo $(MAKE) -C $(OUT)/elsewhere release SIGNING_KEY='$(CURDIR)/$(OUT)/test-key'
	$(call suite,release,,-test.timeout 30m -test.run '$(RUN)')

## bench: Keelson beside kubeadm
bench: baseline
	$(call benchmark,compare)

## bench-scale, bench-churn, bench-dashboard: the supervisor with ten times the load, over an hour, and with its dashboard
bench-scale bench-churn bench-dashboard: build demo
	$(call benchmark,$(@:bench-%=%))

## bench-fleet: an apply that has nothing to do, and an upload beside scp, with each number of HOSTS
HOSTS := 3 30
bench-fleet: build demo
	@scripts/packages.sh ssh
	$(call build_fleet,$(OUT)/keelson-fleet)
	for hosts in $(HOSTS); do $(MAKE) -o build -o demo bench-fleet-of BENCH_HOSTS=$$hosts || exit; done
bench-fleet-of:
	$(call suite,fleet,BENCH_HOSTS=$(BENCH_HOSTS),-test.timeout 90m -test.run TestBenchmark)

baseline: build demo
	STAMPS='$(STAMPS)' scripts/upstream.sh $(OUT)/baseline etcd=go.etcd.io/etcd/server/v3 flannel=./tests/bench/flannel \
		containerd=github.com/containerd/containerd/v2/cmd/containerd \
		$(foreach name,kubeadm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy,$(name)=k8s.io/kubernetes/cmd/$(name))

define benchmark
	@scripts/packages.sh run
	go build -o $(OUT)/bench ./tests/bench
	$(SUDO) env KEELSON_TEST_BUILD='$(CURDIR)' $(OUT)/bench $(BENCH_FLAGS) $(1)
endef

controller-gen:
	go build -C scripts/generator -ldflags '-s -w' -o ../../$(OUT)/ tool

## generate: the config's JSON Schema, the manual's generated pages, and the Cluster API providers' CRDs and roles
generate: controller-gen
	scripts/capi-generate.sh $(OUT)/controller-gen
	UPDATE=1 go test -vet=off -count=1 -run TestGenerated $(addprefix ./pkg/internal/,model/config model/health model/layout ops/metrics app/command)

## lint: go vet, golangci-lint, shellcheck and tsc, and that what is generated is current
lint: $(WEB)/node_modules controller-gen
	@scripts/packages.sh lint
	shellcheck .ci/run scripts/*.sh packaging/*/*.sh tests/bench/baseline/*.sh pkg/internal/app/command/completion/keelson.bash pkg/internal/provision/fleet/*.sh \
		pkg/internal/provision/capi/userdata/bootstrap.sh
	$(WEB)/node_modules/.bin/tsc -p $(WEB)
	go mod tidy -diff
	go vet ./...
	scripts/capi-generate.sh $(OUT)/controller-gen --check
	go build -C scripts/tools -ldflags '-s -w' -o ../../$(OUT)/ github.com/golangci/golangci-lint/v2/cmd/golangci-lint
	$(OUT)/golangci-lint run

clean:
	rm -rf bin dist $(OUT) $(WEB)/node_modules
