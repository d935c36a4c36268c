VERSION ?= v0.1.0-dev
# A keelson binary of the same release as the source in go.mod. Its payload is copied into your binary.
KEELSON ?= keelson
# Image archives that every node is to have.
IMAGES ?=

include keelson.mk

.PHONY: build
build:
	go mod download k8s.io/kubernetes
	$(MAKE) link
	'$(KEELSON)' bundle --binary .build/PROGRAM $(addprefix --image ,$(IMAGES)) bin/PROGRAM

# This is a separate make run, because the stamps are read from what has been downloaded.
# The packer tells each component's process which packages it need not initialize. SKIP_INIT=no turns that off.
.PHONY: link
link:
	go build -ldflags '-s -w $(STAMPS)' -o .build/linked .
	GOOS= GOARCH= go run keelson.dev/keelson/pkg/internal/app/programs/pack $(PACK_FLAGS) .build/PROGRAM .build/linked
