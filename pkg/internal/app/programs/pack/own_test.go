package main

import (
	"slices"
	"testing"
)

func TestADistributionsOwnPackagesStopAtThePublicAPI(t *testing.T) {
	got := ownPackages("example.com/acme", []string{
		"example.com/acme=example.com/acme/stacks," + publicAPI,
		"example.com/acme/stacks=" + publicAPI + ",example.com/library",
		"example.com/library=k8s.io/api/core/v1",
		"k8s.io/api/core/v1=",
		publicAPI + "=k8s.io/api/core/v1,k8s.io/kubernetes/cmd/kubelet/app",
	})
	if want := []string{"example.com/acme", "example.com/acme/stacks", "example.com/library", "k8s.io/api/core/v1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
