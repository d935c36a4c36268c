package balancer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
)

// Format is the version of the backends file that this build writes and understands.
const Format = 1

const maxFileSize = 64 << 10

// Backends is the content of the file that names the API servers, each as host:port. Replace the file by rename.
type Backends struct {
	Version int `json:"version"`
	// Prefer is the node's own API server. It is a backend too, and is not repeated in Servers.
	Prefer  string   `json:"prefer,omitempty"`
	Servers []string `json:"servers"`
}

func (b Backends) addresses() []string {
	if b.Prefer == "" {
		return b.Servers
	}
	return append(slices.Clone(b.Servers), b.Prefer)
}

func readBackends(path string) (Backends, error) {
	file, err := os.Open(path)
	if err != nil {
		return Backends{}, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return Backends{}, err
	}
	list, err := parseBackends(data)
	if err != nil {
		return Backends{}, fmt.Errorf("%s: %w", path, err)
	}
	return list, nil
}

func parseBackends(data []byte) (Backends, error) {
	if len(data) > maxFileSize {
		return Backends{}, fmt.Errorf("it is larger than %d KiB", maxFileSize>>10)
	}
	var list Backends
	err := json.Unmarshal(data, &list)
	switch {
	case list.Version > Format: // before err, because a later format may give a field another type
		return Backends{}, fmt.Errorf("it has version %d, and this build reads version %d", list.Version, Format)
	case err != nil:
		return Backends{}, fmt.Errorf("it is damaged: %w", err)
	case list.Version != Format:
		return Backends{}, errors.New("it has no valid version")
	case len(list.addresses()) == 0:
		return Backends{}, errors.New("it names no server")
	}
	for _, address := range list.addresses() {
		host, port, _ := net.SplitHostPort(address)
		if number, err := strconv.ParseUint(port, 10, 16); host == "" || number == 0 || err != nil {
			return Backends{}, fmt.Errorf("%q is not host:port", address)
		}
	}
	return list, nil
}
