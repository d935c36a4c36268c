package state

import (
	"encoding/json"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/durable"
	"keelson.dev/keelson/pkg/internal/layout"
)

const viewFormat = 1

type viewFile struct {
	Version int `json:"version"`
	cluster.View
}

// LoadView returns what the node last knew of its cluster. One that cannot be read is empty, and is
// asked for again.
func LoadView(l layout.Layout) cluster.View {
	var file viewFile
	content, err := durable.ReadLimited(l.View, maxFileSize)
	if err != nil || json.Unmarshal(content, &file) != nil || file.Version != viewFormat {
		return cluster.View{}
	}
	return file.View
}

// SaveView stores the view, if it differs from the stored one.
func SaveView(l layout.Layout, view cluster.View) error {
	return saveJSON(viewFile{viewFormat, view}, l.View)
}
