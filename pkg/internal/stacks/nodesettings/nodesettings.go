// Package nodesettings renders the stack that defines the kind NodeSetting. The CRD is in manifests/node-settings. Package
// nodesetting acts on that kind.
package nodesettings

import (
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// Name is the stack's name.
const Name = "node-settings"

// Render is the stack's StackFunc.
func Render(stack.Context) (map[string][]byte, error) {
	files, err := addon.Load(Name, nil)
	if err != nil {
		return nil, err
	}
	return files.Render()
}
