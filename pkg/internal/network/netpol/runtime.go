package netpol

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	cnitypes "github.com/containernetworking/cni/pkg/types/100"
	"github.com/fsnotify/fsnotify"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// podLink is a pod's attachment to the bridge, as the runtime recorded it.
type podLink struct {
	pod podID
	// name is the name of the veth's end on the host. hardware is the MAC address of its end in the pod.
	name      string
	hardware  net.HardwareAddr
	addresses []netip.Addr
}

// podID distinguishes a pod from an earlier pod of the same name.
type podID struct{ namespace, name, uid string }

// runtimeLinks watches the CNI results that the runtime caches. A pod's result is written before its first container starts.
type runtimeLinks struct {
	cni     *libcni.CNIConfig
	dir     string
	watcher *fsnotify.Watcher
	// known is keyed by sandbox id. An entry stays for as long as its link exists, even if its file is deleted.
	known map[string]podLink
}

func followRuntime(cacheDir string) (*runtimeLinks, error) {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, fmt.Errorf("watch for new pods: %w; raise the sysctl fs.inotify.max_user_instances", err)
	}
	return &runtimeLinks{
		cni: libcni.NewCNIConfigWithCacheDir(nil, cacheDir, nil), dir: filepath.Join(cacheDir, "results"), watcher: watcher, known: map[string]podLink{},
	}, nil
}

// concernsPods reports whether an event changes a pod's result. It ignores a file that is still empty.
func concernsPods(event fsnotify.Event) bool {
	return event.Has(fsnotify.Write | fsnotify.Remove)
}

// watching returns false before the first read, and after the directory has been deleted.
func (r *runtimeLinks) watching() bool { return len(r.watcher.WatchList()) > 0 }

// read returns the links that exist now, sorted by name.
func (r *runtimeLinks) read() ([]podLink, error) {
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return nil, err
	} else if err := r.watcher.Add(r.dir); err != nil {
		return nil, fmt.Errorf("watch %s: %w", r.dir, err)
	}
	attachments, err := r.cni.GetCachedAttachments("")
	if err != nil {
		return nil, err
	}
	for _, attachment := range attachments {
		if _, seen := r.known[attachment.ContainerID]; seen {
			continue
		}
		// Skip an unreadable file. It has just been deleted, or was truncated by a power cut that also ended its pod.
		if link, complete := r.linkOf(attachment); complete {
			r.known[attachment.ContainerID] = link
		}
	}
	existing, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(r.known, func(_ string, link podLink) bool {
		return !slices.ContainsFunc(existing, func(i net.Interface) bool { return i.Name == link.name })
	})
	return slices.SortedFunc(maps.Values(r.known), func(a, b podLink) int { return cmp.Compare(a.name, b.name) }), nil
}

func (r *runtimeLinks) linkOf(attachment *libcni.NetworkAttachment) (link podLink, complete bool) {
	cached, err := r.cni.GetNetworkListCachedResult(&libcni.NetworkConfigList{Name: attachment.Network, CNIVersion: cnitypes.ImplementedSpecVersion},
		&libcni.RuntimeConf{ContainerID: attachment.ContainerID, IfName: attachment.IfName})
	result, _ := cached.(*cnitypes.Result)
	if err != nil || result == nil {
		return link, false
	}
	// Behind a plugin such as Multus the network has another name, and the result still has the node's bridge.
	if attachment.Network != layout.NetworkName && !slices.ContainsFunc(result.Interfaces, func(i *cnitypes.Interface) bool { return i.Name == layout.Bridge }) {
		return link, false
	}
	args := map[string]string{}
	for _, pair := range attachment.CniArgs {
		args[pair[0]] = pair[1]
	}
	link.pod = podID{args["K8S_POD_NAMESPACE"], args["K8S_POD_NAME"], args["K8S_POD_UID"]}
	for _, end := range result.Interfaces {
		if end.Sandbox != "" {
			link.hardware, _ = net.ParseMAC(end.Mac)
		} else if strings.HasPrefix(end.Name, "veth") {
			link.name = end.Name
		}
	}
	for _, ip := range result.IPs {
		if address, ok := netip.AddrFromSlice(ip.Address.IP); ok {
			link.addresses = append(link.addresses, address.Unmap())
		}
	}
	const ethernet = 6
	return link, link.name != "" && len(link.hardware) == ethernet
}
