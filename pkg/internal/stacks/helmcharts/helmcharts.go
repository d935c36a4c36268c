// Package helmcharts renders the stack that defines k3s's kinds HelmChart and HelmChartConfig. The objects are in
// manifests/helm-charts. Package chartobjects acts on those kinds.
package helmcharts

import (
	"keelson.dev/keelson/pkg/internal/model/stack"
	"keelson.dev/keelson/pkg/internal/stacks/addon"
)

// Name is the stack's name.
const Name = "helm-charts"

// Render is the stack's StackFunc.
func Render(stack.Context) (map[string][]byte, error) {
	files, err := addon.Load(Name, nil)
	if err != nil {
		return nil, err
	}
	return files.Render()
}
