package apiproxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	"keelson.dev/keelson/pkg/internal/model/backendlist"
	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

const maxFileSize = 64 << 10

func addressesOf(b backendlist.List) []string {
	if b.Prefer == "" {
		return b.Servers
	}
	return append(slices.Clone(b.Servers), b.Prefer)
}

func readBackends(path string) (backendlist.List, error) {
	data, err := readlimit.File(path, maxFileSize)
	if err != nil {
		return backendlist.List{}, err
	}
	list, err := parseBackends(data)
	if err != nil {
		return backendlist.List{}, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

func parseBackends(data []byte) (backendlist.List, error) {
	var list backendlist.List
	err := json.Unmarshal(data, &list)
	switch {
	case list.Version > backendlist.Format: // before err, because a later format may give a field another type
		return backendlist.List{}, fmt.Errorf("it has version %d, and this build reads version %d", list.Version, backendlist.Format)
	case err != nil:
		return backendlist.List{}, fmt.Errorf("it is damaged: %w", err)
	case list.Version != backendlist.Format:
		return backendlist.List{}, errors.New("it has no valid version")
	case len(addressesOf(list)) == 0:
		return backendlist.List{}, errors.New("it names no server")
	}
	for _, address := range addressesOf(list) {
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); host == "" || number == 0 || err != nil {
			return backendlist.List{}, fmt.Errorf("%q is not host:port", address)
		}
	}
	return list, nil
}
