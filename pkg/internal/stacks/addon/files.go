package addon

import (
	"fmt"
	"io/fs"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/manifests"
)

// Objects holds typed objects by file name.
type Objects map[string]runtime.Object

// Manifests is the YAML of one stack, with the objects that the stack wants to change in parsed form.
type Manifests struct {
	text   map[string][]byte
	parsed Objects
}

// Load reads the YAML files in manifests/DIR, and parses the files that into names into its objects.
func Load(dir string, into Objects) (Manifests, error) {
	m := Manifests{text: map[string][]byte{}, parsed: into}
	paths, err := fs.Glob(manifests.FS, dir+"/*.yaml")
	if err != nil {
		return m, err
	}
	for _, file := range paths {
		if m.text[path.Base(file)], err = manifests.FS.ReadFile(file); err != nil {
			return m, err
		}
	}
	for name, object := range into {
		if m.text[name] == nil {
			return m, fmt.Errorf("manifests/%s has no file %s", dir, name)
		} else if err := yaml.UnmarshalStrict(m.text[name], object); err != nil {
			return m, fmt.Errorf("manifests/%s/%s: %w", dir, name, err)
		}
	}
	return m, nil
}

// Render returns the result of a StackFunc: each parsed object as it is now, and the other files unchanged. It leaves out
// the files that omit names.
func (m Manifests) Render(omit ...string) (map[string][]byte, error) {
	files := map[string][]byte{}
	for name, text := range m.text {
		if object := m.parsed[name]; object != nil {
			var err error
			if text, err = yaml.Marshal(object); err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
		files[name] = text
	}
	for _, name := range omit {
		delete(files, name)
	}
	return files, nil
}

// SetHostPath sets the path of a pod's hostPath volume.
func SetHostPath(pod *corev1.PodSpec, volume, path string) {
	for _, v := range pod.Volumes {
		if v.Name == volume {
			v.HostPath.Path = path
		}
	}
}

// Files returns the result of a StackFunc for objects that were built in Go. It fills in the kinds of Kubernetes' own types.
func Files(objects ...runtime.Object) (map[string][]byte, error) {
	files := map[string][]byte{}
	for i, object := range objects {
		kinds, _, err := scheme.Scheme.ObjectKinds(object)
		if err != nil {
			return nil, err
		}
		object.GetObjectKind().SetGroupVersionKind(kinds[0])
		name := fmt.Sprintf("%02d-%s.yaml", i+1, strings.ToLower(kinds[0].Kind))
		if files[name], err = yaml.Marshal(object); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return files, nil
}
