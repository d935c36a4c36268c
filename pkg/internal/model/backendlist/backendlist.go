// Package backendlist is the format of the file that tells a node's balancer where the API servers are.
// It imports nothing, so that the balancer stays small.
package backendlist

// Format is the version of the file that this build writes and understands.
const Format = 1

// List names the API servers, each as host:port. Replace its file by rename.
type List struct {
	Version int `json:"version"`
	// Prefer is the node's own API server. It is a backend too, and is not repeated in Servers.
	Prefer  string   `json:"prefer,omitempty"`
	Servers []string `json:"servers"`
}
