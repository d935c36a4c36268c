VERSION ?= v0.1.0-dev
# A keelson file of the same release as the source in go.mod. It gives its payload.
KEELSON ?= keelson
# Image archives that every node is to have.
IMAGES ?=

include keelson.mk

.PHONY: build
build:
	go mod download k8s.io/kubernetes
	$(MAKE) link
	'$(KEELSON)' bundle --binary .build/PROGRAM $(addprefix --image ,$(IMAGES)) bin/PROGRAM

# By itself, because the stamps are read from what has been downloaded.
.PHONY: link
link:
	go build -ldflags '-s -w $(STAMPS)' -o .build/PROGRAM .
