package main

import (
	"io"
	"strings"

	cdx "github.com/CycloneDX/cyclonedx-go"

	"keelson.dev/keelson/pkg/internal/platform/payload"
)

// writeSBOM writes CycloneDX, with no time or serial number, so that the same file gives the same bytes.
func writeSBOM(w io.Writer, path, version string, parts []part) error {
	sum, err := payload.Checksum(path)
	if err != nil {
		return err
	}
	var (
		components []cdx.Component
		refs       []string
	)
	for _, p := range parts {
		kind := "golang"
		if strings.Contains(p.licence, "/node_modules/") {
			kind = "npm"
		} else if p.licence != "" {
			kind = "deb/debian"
		}
		url := "pkg:" + kind + "/" + strings.ReplaceAll(p.name, "@", "%40") + "@" + strings.ReplaceAll(p.version, "+", "%2B")
		components = append(components, cdx.Component{BOMRef: url, Type: cdx.ComponentTypeLibrary, Name: p.name, Version: p.version, PackageURL: url})
		refs = append(refs, url)
	}
	bom := cdx.NewBOM()
	bom.Metadata = &cdx.Metadata{Component: &cdx.Component{
		BOMRef: payload.Executable, Type: cdx.ComponentTypeApplication, Name: payload.Executable, Version: version,
		Hashes:   &[]cdx.Hash{{Algorithm: cdx.HashAlgoSHA256, Value: sum}},
		Licenses: &cdx.Licenses{{License: &cdx.License{ID: "Apache-2.0"}}},
	}}
	bom.Components, bom.Dependencies = &components, &[]cdx.Dependency{{Ref: payload.Executable, Dependencies: &refs}}
	return cdx.NewBOMEncoder(w, cdx.BOMFileFormatJSON).SetPretty(true).EncodeVersion(bom, cdx.SpecVersion1_6)
}
