// Package kubeconfig names a fleet's kubeconfig, and adds it to the user's own. It does without client-go, to keep the fleet's tool small.
package kubeconfig

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"go.yaml.in/yaml/v4"

	"keelson.dev/keelson/pkg/internal/platform/textfile"
	"keelson.dev/keelson/pkg/internal/provision/fleet/localfile"
)

// File is a kubeconfig. Fields that this package does not use pass through unchanged.
type File struct {
	Rest     map[string]any `yaml:",inline"`
	Clusters []entry        `yaml:"clusters"`
	Contexts []entry        `yaml:"contexts"`
	Users    []entry        `yaml:"users"`
	Current  string         `yaml:"current-context"`
}

type entry struct {
	Name string                    `yaml:"name"`
	Rest map[string]map[string]any `yaml:",inline"`
}

// Named reads the kubeconfig that a server has signed, and gives its cluster, its user and its context these names.
func Named(signed, cluster, user, context string) (*File, error) {
	f := new(File)
	if err := yaml.Unmarshal([]byte(signed), f); err != nil || len(f.Clusters) != 1 || len(f.Users) != 1 {
		return nil, errors.New("the server's answer is not a kubeconfig")
	}
	f.Clusters[0].Name, f.Users[0].Name, f.Current = cluster, user, context
	f.Contexts = []entry{{context, map[string]map[string]any{"context": {"cluster": cluster, "user": user}}}}
	return f, nil
}

// YAML returns the file's text.
func (f *File) YAML() ([]byte, error) {
	return yaml.Dump(f, yaml.WithIndent(2), yaml.WithLineWidth(-1))
}

// Own is the path of the file that kubectl reads first.
func Own() (string, error) {
	if paths := slices.DeleteFunc(filepath.SplitList(os.Getenv("KUBECONFIG")), func(path string) bool { return path == "" }); len(paths) > 0 {
		return paths[0], nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".kube", "config"), err
}

// MergeInto adds f to the file at a path, and returns that file's current context. It replaces only what belongs to the same cluster.
func (f *File) MergeInto(path string) (current string, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	// kubectl takes the same lock.
	lock, err := os.OpenFile(path+".lock", os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", fmt.Errorf("%w; if no kubectl is writing that file, delete the lock", err)
	}
	defer func() { err = errors.Join(err, lock.Close(), os.Remove(lock.Name())) }()
	own := &File{}
	if text, err := os.ReadFile(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	} else if err := yaml.Unmarshal([]byte(textfile.Decode(text)), own); err != nil {
		return "", fmt.Errorf("%s is not a kubeconfig, and is left as it is: %w", path, err)
	} else if err := own.add(f); err != nil {
		return "", fmt.Errorf("%s %w", path, err)
	}
	content, err := own.YAML()
	if err != nil {
		return "", err
	}
	return own.Current, replace(path, content)
}

func find(entries []entry, name string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.Name == name })
}

func (f *File) add(other *File) error {
	const fix = "pass --name with another name, or delete that entry with `kubectl config`"
	cluster, context, user := other.Clusters[0], other.Contexts[0], other.Users[0]
	authority := func(e entry) string { return fmt.Sprint(e.Rest["cluster"]["certificate-authority-data"]) }
	if i := find(f.Clusters, cluster.Name); i >= 0 && authority(f.Clusters[i]) != authority(cluster) {
		return fmt.Errorf("has another cluster named %q; %s", cluster.Name, fix)
	}
	for _, has := range f.Contexts {
		if of := has.Rest["context"]; of["cluster"] != any(cluster.Name) && (has.Name == context.Name || of["user"] == any(user.Name)) {
			return fmt.Errorf("has the context %q, of another cluster; %s", has.Name, fix)
		} else if has.Name == context.Name && of["namespace"] != nil {
			context.Rest["context"]["namespace"] = of["namespace"]
		}
	}
	set := func(entries []entry, e entry) []entry {
		if i := find(entries, e.Name); i >= 0 {
			return slices.Replace(entries, i, i+1, e)
		}
		return append(entries, e)
	}
	if len(f.Rest) == 0 {
		f.Rest = other.Rest
	}
	f.Clusters, f.Contexts, f.Users, f.Current = set(f.Clusters, cluster), set(f.Contexts, context), set(f.Users, user), cmp.Or(f.Current, other.Current)
	return nil
}

// replace writes a file atomically. If path is a symlink, it replaces the link's target.
func replace(path string, content []byte) error {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return localfile.Replace(path, func(out io.Writer) error { _, err := out.Write(content); return err })
}
