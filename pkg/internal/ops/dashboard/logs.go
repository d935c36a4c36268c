package dashboard

import (
	"cmp"
	"io"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const logLines = 1000

// inContainer is a page about one of a pod's containers.
type inContainer struct {
	heading
	Containers []container
	Container  string
	Previous   bool
	// Stream is the URL that the page's script connects to.
	Stream string
}

func (v *visit) openContainer(tab string) (c inContainer, err error) {
	h, object, err := v.openObject("pods", tab)
	if err != nil {
		return c, err
	}
	var pod corev1.Pod
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &pod); err != nil {
		return c, err
	}
	c = inContainer{heading: h, Containers: containersOf(&pod), Container: v.query("container"), Previous: v.query("previous") != ""}
	for _, each := range c.Containers {
		if each.Tone == bad && tab == "Log" {
			c.Container = cmp.Or(c.Container, each.Name)
		}
	}
	c.Container = cmp.Or(c.Container, pod.Annotations["kubectl.kubernetes.io/default-container"], pod.Spec.Containers[0].Name)
	return c, nil
}

func (v *visit) logPage() error {
	c, err := v.openContainer("Log")
	if err != nil {
		return err
	}
	c.Stream = withQuery(path("pods", c.Namespace, c.Name, "log", "stream"), "container", c.Container, "previous", v.query("previous"))
	return v.render("log", c.page("log", c))
}

func (v *visit) streamLog() error {
	stream, err := v.api.CoreV1().Pods(v.r.PathValue("namespace")).GetLogs(v.r.PathValue("name"), &corev1.PodLogOptions{
		Container: v.query("container"), Previous: v.query("previous") != "", Follow: true, Timestamps: true, TailLines: new(int64(logLines)),
	}).Stream(v.ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	_, _ = io.Copy(v.stream("text/plain; charset=utf-8"), stream) // on an error the page reconnects, and learns why
	return nil
}

// flusher sends each write at once. It gives up on a browser that has stopped reading, and is safe for concurrent use.
type flusher struct {
	mu sync.Mutex
	// w is nil once the response has ended.
	w http.ResponseWriter
}

// stream begins a streamed response.
func (v *visit) stream(contentType string) *flusher {
	v.w.Header().Set("Content-Type", contentType)
	f := &flusher{w: v.w}
	_, _ = f.Write(nil)
	return f
}

func (f *flusher) Write(content []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.w == nil {
		return 0, io.ErrClosedPipe
	}
	control := http.NewResponseController(f.w)
	_ = control.SetWriteDeadline(time.Now().Add(pageTimeout))
	defer control.SetWriteDeadline(time.Time{}) //nolint:errcheck // it has just been set
	n, err := f.w.Write(content)
	return n, cmp.Or(err, control.Flush())
}

func (f *flusher) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.w = nil
}
