package logs

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"regexp"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// maxEntry is the length at which the journal itself cuts a line that it reads from a stream.
const maxEntry = 48 << 10

// Send puts a component's message into the journal, with any further fields.
func Send(component, message string, more map[string]string) error {
	fields := map[string]string{"SYSLOG_IDENTIFIER": component, "KEELSON_COMPONENT": component}
	maps.Copy(fields, more)
	return journal.Send(message, priority(message), fields)
}

// These match the log formats of klog, etcd, containerd and the supervisor.
var (
	errorLine   = regexp.MustCompile(`^([EF]\d{4} |\{"level":"(error|dpanic|panic|fatal)"|time="[^"]*" level=(error|fatal|panic) |error: |panic: |fatal error: )`)
	warningLine = regexp.MustCompile(`^(W\d{4} |\{"level":"warn"|time="[^"]*" level=warning |warning: )`)
)

func priority(line string) journal.Priority {
	if errorLine.MatchString(line) {
		return journal.PriErr
	} else if warningLine.MatchString(line) {
		return journal.PriWarning
	}
	return journal.PriInfo
}

// Forwarder sends the journal the lines that children append to their logs. Children cannot write to the journal themselves, because a
// child must outlive the reader of its output.
type Forwarder struct {
	send     func(component, line string) error
	children map[string]*followed
}

type followed struct {
	reader
	unfinished []byte
}

// NewForwarder starts at the present end of each log. The caller calls Close.
func NewForwarder(ctx context.Context, l layout.Layout, names []string, send func(component, line string) error) *Forwarder {
	f := &Forwarder{send: send, children: map[string]*followed{}}
	for _, name := range names {
		f.children[name] = &followed{reader: reader{Source: Child(l, name)}}
		_, _ = f.children[name].next(ctx, 0) // Forward reports any error
	}
	return f
}

// Forward sends the whole lines that are new.
func (f *Forwarder) Forward(ctx context.Context) error {
	var errs []error
	for name, child := range f.children {
		text, err := child.next(ctx, -1)
		text = append(child.unfinished, text...)
		end := bytes.LastIndexByte(text, '\n') + 1
		child.unfinished = bytes.Clone(text[end:min(len(text), end+maxEntry)])
		for line := range strings.Lines(string(text[:end])) {
			if line = strings.TrimSuffix(line, "\n"); line != "" && err == nil {
				err = f.send(name, line[:min(len(line), maxEntry)])
			}
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// Close releases the files.
func (f *Forwarder) Close() {
	for _, child := range f.children {
		child.close()
	}
}
