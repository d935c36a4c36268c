// Command capirelease writes the providers for Cluster API as a local repository of clusterctl, with their image for each architecture.
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"
)

func main() {
	if len(os.Args) < 6 {
		log.Fatal("usage: capirelease SOURCE DIRECTORY VERSION IMAGE ARCH=PROGRAM...")
	}
	if err := release(os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5:]); err != nil {
		log.Fatal(err)
	}
}

func release(source, out, release, image string, programs []string) error {
	parsed, err := version.ParseSemantic(release)
	if err != nil {
		return fmt.Errorf("clusterctl needs a VERSION such as v0.2.0: %w", err)
	}
	// To upgrade, clusterctl looks for the installed release's series too.
	var series []map[string]any
	for minor := range parsed.Minor() + 1 {
		series = append(series, map[string]any{"major": parsed.Major(), "minor": minor, "contract": "v1beta2"})
	}
	metadata, err := yaml.Marshal(map[string]any{"apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3", "kind": "Metadata", "releaseSeries": series})
	if err != nil {
		return err
	}
	for _, provider := range []string{"bootstrap", "control-plane"} {
		dir := filepath.Join(out, provider+"-keelson", release)
		content, err := components(filepath.Join(source, provider), provider, image)
		if err := errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
			return err
		}
		if err := errors.Join(os.WriteFile(filepath.Join(dir, "metadata.yaml"), metadata, 0o644),
			os.WriteFile(filepath.Join(dir, provider+"-components.yaml"), content, 0o644)); err != nil {
			return err
		}
	}
	for _, each := range programs {
		arch, program, _ := strings.Cut(each, "=")
		if err := pack(program, arch, image, filepath.Join(out, "keelson-capi-"+arch+".tar")); err != nil {
			return err
		}
	}
	template, err := os.ReadFile(filepath.Join(source, "cluster-template.yaml"))
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(out, "cluster-template.yaml"), template, 0o644)
}
