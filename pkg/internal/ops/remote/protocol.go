// Package remote runs a node's commands from any host that has a kubeconfig. This package is the protocol and the client, and
// builds for any system. Package gateway is a server's end, and package job the node's.
//
// The client asks the API server for a tunnel to a server's node API, by the subresource nodes/proxy. Inside the tunnel it speaks
// TLS again, with the kubeconfig's own credentials, because the API server does not tell a proxy's target who calls. The server
// has RBAC decide on every request, and passes it on to the node. There the command runs in a process of its own, so it
// outlasts a restart of the supervisor or of the API server, and the client picks up its output where it left off.
//
// Builds of different releases meet here, so routes and fields are only ever added.
package remote

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
)

// TunnelRoute is the route of the node API that opens a tunnel.
const TunnelRoute = "/v1/remote"

// The routes inside the tunnel, in the order of their use. Each takes a Call, and may be repeated.
const (
	// OpenRoute prepares the command's process, and answers with Opened.
	OpenRoute = "/v1/job/open"
	// FileRoute is followed by a file's index in Opened.Uploads for a PUT, and in Opened.Downloads for a GET.
	FileRoute  = "/v1/job/files/"
	StartRoute = "/v1/job/start"
	// OutputRoute waits for the frames from the query's index "from" on, and answers with Output.
	OutputRoute = "/v1/job/output"
	// AnswerRoute takes the line that a frame has asked for.
	AnswerRoute    = "/v1/job/answer"
	InterruptRoute = "/v1/job/interrupt"
	CloseRoute     = "/v1/job/close"
)

// Call is a command that a user wants run.
type Call struct {
	// ID is random, and the same in all requests of one call.
	ID string `json:"id"`
	// Node is empty for any server.
	Node string `json:"node,omitempty"`
	// Args are the words of the command line, without the program's name.
	Args []string `json:"args"`
	// Interactive is set if there is somebody to answer a question.
	Interactive bool `json:"interactive,omitempty"`
	// User is set by the server, for the node.
	User string `json:"user,omitempty"`
}

const callHeader = "Keelson-Call"

// Put adds the call to a request's headers.
func (c Call) Put(header http.Header) {
	text, _ := json.Marshal(c) // strings always marshal
	header.Set(callHeader, base64.StdEncoding.EncodeToString(text))
}

// CallOf reads the call of a request.
func CallOf(r *http.Request) (c Call, err error) {
	text, err := base64.StdEncoding.DecodeString(r.Header.Get(callHeader))
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	return c, err
}

// Opened is a server's answer to a call that it allows.
type Opened struct {
	// Help is set if the call only asks for the command's help. There is then no process.
	Help string `json:"help,omitempty"`
	// Node is where the command runs.
	Node string `json:"node,omitempty"`
	// Changes is set unless the command only reads.
	Changes bool `json:"changes,omitempty"`
	Files
}

// Files names the caller's files that a command uses, as they were typed.
type Files struct {
	// Uploads are sent if the caller has them. Otherwise the command looks for them on its node.
	Uploads []string `json:"uploads,omitempty"`
	// Downloads are new files that the command writes.
	Downloads []string `json:"downloads,omitempty"`
}

// Output is some of a command's frames. Next is the index of the frame after them.
type Output struct {
	Frames []Frame `json:"frames"`
	Next   int     `json:"next"`
}

// Frame is one thing that a command does. One field is set.
type Frame struct {
	Out []byte `json:"out,omitempty"`
	Err []byte `json:"err,omitempty"`
	// Ask is set when the command waits for a line of input.
	Ask  bool `json:"ask,omitempty"`
	Exit *int `json:"exit,omitempty"`
}
