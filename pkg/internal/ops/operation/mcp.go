package operation

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"k8s.io/client-go/kubernetes"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// MaxOutput is how much of an operation's output is kept when the output cannot be streamed.
const MaxOutput = 1 << 20

// Outcome is an operation's output and result. Its JSON is an MCP tool's structured content, and a command's output with -o json.
type Outcome struct {
	Output string `json:"output"`
	Result
}

// Capture runs a call and keeps its output.
func Capture(ctx context.Context, call Call, api kubernetes.Interface) (outcome Outcome, err error) {
	var out limited
	defer func() {
		out.mu.Lock()
		defer out.mu.Unlock()
		if outcome.Output = strings.ToValidUTF8(out.kept.String(), "\uFFFD"); out.cut {
			outcome.Warnings = append(outcome.Warnings, fmt.Sprintf("the output was cut at %d bytes", MaxOutput))
		}
	}()
	outcome.Result, err = call.Guarded(ctx, Env{Out: &out, Clientset: api})
	return outcome, err
}

// limited keeps up to MaxOutput bytes. Like a terminal, it may be written to from several goroutines.
type limited struct {
	mu   sync.Mutex
	kept bytes.Buffer
	cut  bool
}

func (l *limited) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	room := min(len(text), MaxOutput-l.kept.Len())
	l.kept.Write(text[:room])
	l.cut = l.cut || room < len(text)
	return len(text), nil
}

// NewServer returns an MCP server that offers the operations up to the granted tier as tools. Operations above that tier are not
// registered, so they cannot be called. Operations on the host get host as their layout.
func NewServer(name, version string, operations []Operation, granted Tier, api kubernetes.Interface, host layout.NodeLayout) *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: name, Version: version}, nil)
	for _, op := range operations {
		if op.Tier > granted {
			continue
		}
		server.AddTool(&mcp.Tool{
			Name: op.Tool(), Description: op.Description, InputSchema: op.Schema,
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: op.Tier == Read, DestructiveHint: new(op.Tier == Destructive)},
		}, func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			var outcome Outcome
			call, err := op.Bind(request.Params.Arguments)
			if err == nil {
				outcome, err = Capture(WithHost(ctx, host), call, api)
			}
			text := outcome.Output + outcome.Notes()
			if err != nil {
				text += "error: " + err.Error() + "\n"
			}
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}, StructuredContent: outcome, IsError: err != nil}, nil
		})
	}
	return server
}

// Notes formats the result's warnings and next step as lines for people.
func (o Outcome) Notes() (text string) {
	for _, warning := range o.Warnings {
		text += "warning: " + warning + "\n"
	}
	if o.Next != "" {
		text += "Next: " + o.Next + "\n"
	}
	return text
}
