package nodestate

import (
	"encoding/json"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

const viewFormat = 1

type viewFile struct {
	Version int `json:"version"`
	clusterinfo.View
}

// LoadView returns what the node last knew of its cluster. If the file cannot be read, the view is empty, and the node asks the
// cluster again.
func LoadView(l layout.Layout) clusterinfo.View {
	var file viewFile
	content, err := readlimit.File(l.View, maxFileSize)
	if err != nil || json.Unmarshal(content, &file) != nil || file.Version != viewFormat {
		return clusterinfo.View{}
	}
	return file.View
}

// SaveView stores the view, unless the file is already up to date.
func SaveView(l layout.Layout, view clusterinfo.View) error {
	return saveJSON(viewFile{viewFormat, view}, l.View)
}
