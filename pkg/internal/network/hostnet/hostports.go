package hostnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// restoreHostPorts runs the portmap plugin again for each live pod, with the arguments that the runtime first gave the plugin.
func restoreHostPorts(ctx context.Context, l layout.Layout) error {
	cni := libcni.NewCNIConfigWithCacheDir([]string{l.BinDir}, l.CNICacheDir, nil)
	attachments, err := cni.GetCachedAttachments("")
	errs := []error{err}
	for _, pod := range attachments {
		if _, err := os.Stat(pod.NetNS); err != nil || pod.Network != layout.NetworkName || pod.CapabilityArgs["portMappings"] == nil {
			continue
		}
		if err := mapPorts(ctx, cni, pod, l.BinDir); err != nil {
			errs = append(errs, fmt.Errorf("restore the host ports of pod sandbox %s: %w", pod.ContainerID, err))
		}
	}
	return errors.Join(errs...)
}

func mapPorts(ctx context.Context, cni *libcni.CNIConfig, pod *libcni.NetworkAttachment, binDir string) error {
	list, err := libcni.ConfListFromBytes(pod.Config)
	if err != nil {
		return err
	}
	result, err := cni.GetNetworkListCachedResult(list, &libcni.RuntimeConf{ContainerID: pod.ContainerID, IfName: pod.IfName})
	if err != nil {
		return err
	}
	config, err := json.Marshal(map[string]any{
		"cniVersion": list.CNIVersion, "name": list.Name, "type": "portmap", "backend": "nftables",
		"runtimeConfig": map[string]any{"portMappings": pod.CapabilityArgs["portMappings"]},
		"prevResult":    result,
	})
	if err != nil {
		return err
	}
	args := &invoke.Args{Command: "ADD", ContainerID: pod.ContainerID, NetNS: pod.NetNS, IfName: pod.IfName, Path: binDir}
	return invoke.ExecPluginWithoutResult(ctx, filepath.Join(binDir, "portmap"), config, args, nil)
}
