package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/ssa"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/fake"
	metadatafake "k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// A world has the real publishers and engine, real directories, and an API server that only stores.

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// store holds the users' ConfigMaps, and none of the build's stacks.
type store struct {
	client.Client
	objects map[string]*unstructured.Unstructured
	deleted func(name string)
}

func (s *store) RESTMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{{Version: "v1"}})
	mapper.Add(schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}, meta.RESTScopeNamespace)
	return mapper
}

func (s *store) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if s.objects[key.Name] == nil {
		return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
	}
	s.objects[key.Name].DeepCopyInto(into.(*unstructured.Unstructured))
	return nil
}

func (s *store) Patch(_ context.Context, object client.Object, _ client.Patch, options ...client.PatchOption) error {
	if object.SetResourceVersion("1"); len(new(client.PatchOptions).ApplyOptions(options).DryRun) == 0 {
		s.objects[object.GetName()] = object.(*unstructured.Unstructured).DeepCopy()
	}
	return nil
}

func (s *store) Delete(_ context.Context, object client.Object, _ ...client.DeleteOption) error {
	s.deleted(object.GetName())
	delete(s.objects, object.GetName())
	return nil
}

type server struct {
	name, dir  string
	config     *config.Loaded
	brought    map[string]string
	publishers source.Publishers
}

type world struct {
	t       *testing.T
	input   render.Input
	api     *fake.Clientset
	store   *store
	servers []*server
	joined  int
	engine  *term
}

func newWorld(t *testing.T, input render.Input, deleted func(name string)) *world {
	w := &world{t: t, input: input, api: fake.NewSimpleClientset(), store: &store{objects: map[string]*unstructured.Unstructured{}, deleted: deleted}}
	w.api.PrependReactor("create", "secrets", func(action clienttesting.Action) (bool, runtime.Object, error) {
		action.(clienttesting.CreateAction).GetObject().(metav1.Object).SetResourceVersion("1")
		return false, nil, nil
	})
	w.api.PrependReactor("patch", "configmaps", func(action clienttesting.Action) (bool, runtime.Object, error) {
		record, patch := new(corev1.ConfigMap), action.(clienttesting.PatchAction)
		must(t, json.Unmarshal(patch.GetPatch(), record))
		_ = w.api.Tracker().Delete(action.GetResource(), record.Namespace, record.Name)
		return true, record, w.api.Tracker().Add(record)
	})
	w.elect()
	return w
}

// elect gives the cluster an engine that remembers nothing.
func (w *world) elect() {
	cluster := &Cluster{api: w.api, client: w.store, manager: ssa.NewResourceManager(w.store, nil, ssa.Owner{Field: FieldManager})}
	scheme := metadatafake.NewTestScheme()
	must(w.t, metav1.AddMetaToScheme(scheme))
	cluster.metadata = metadatafake.NewSimpleMetadataClient(scheme)
	idle := &watcher{stops: map[schema.GroupVersionResource]context.CancelFunc{}}
	w.engine = newTerm(Engine{Cluster: cluster, Input: w.input, Log: slog.New(slog.DiscardHandler)}, idle)
}

// join adds a server that has these files already.
func (w *world) join(files map[string]string) *server {
	w.joined++
	data := w.t.TempDir()
	s := &server{name: fmt.Sprint("s", w.joined), dir: layout.New(data).ManifestsDir, config: &config.Loaded{Spec: v1.Spec{DataDir: data}}}
	must(w.t, os.Mkdir(s.dir, 0o700))
	for name, text := range files {
		w.write(s, name, text)
	}
	s.brought, s.publishers = source.NewReader(s.config).Digests(), source.NewPublishers()
	w.servers = append(w.servers, s)
	return s
}

// write replaces a file, as editors do.
func (w *world) write(s *server, name, text string) {
	must(w.t, os.WriteFile(s.dir+".new", []byte(text), 0o600))
	must(w.t, os.Rename(s.dir+".new", filepath.Join(s.dir, name)))
}

func (w *world) files(s *server) map[string]string {
	files := map[string]string{}
	entries, _ := os.ReadDir(s.dir)
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join(s.dir, entry.Name()))
		must(w.t, err)
		files[entry.Name()] = string(text)
	}
	return files
}

// pass lets time go by, in which each server looks at its files and the engine does its rounds.
func (w *world) pass(duration time.Duration) {
	const tick = 20 * time.Second
	for range max(duration/tick, 1) {
		for _, s := range slices.Concat(w.servers, w.servers) {
			identify := func(context.Context) (source.Server, error) {
				own := source.Server{Name: s.name, KeyID: s.name, Brought: s.brought}
				for _, member := range w.servers {
					own.Members = append(own.Members, member.name)
				}
				return own, nil
			}
			_, err := s.publishers.Publish(w.t.Context(), source.Manifests, source.Origin{Config: s.config, API: w.api, Identify: identify}, false)
			must(w.t, err)
		}
		w.engine.watcher.sources = slices.ContainsFunc(w.api.Actions(), func(a clienttesting.Action) bool {
			return a.GetResource().Resource == "secrets" && a.GetVerb() != "list"
		})
		// The watcher takes itself to follow ConfigMaps already, and so starts nothing.
		w.engine.watcher.stops[schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}] = func() {}
		w.api.ClearActions()
		_, err := w.engine.round(w.t.Context())
		must(w.t, err)
		time.Sleep(min(duration, tick))
	}
}

func (w *world) objects() string { return strings.Join(slices.Sorted(maps.Keys(w.store.objects)), " ") }
