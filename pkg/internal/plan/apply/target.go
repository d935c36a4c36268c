// Package apply makes a host's files match a plan, replacing each file atomically, and reports how the files differ from the plan.
package apply

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/host/supervise"
	"keelson.dev/keelson/pkg/internal/model/pki"
	"keelson.dev/keelson/pkg/internal/model/profile"
	"keelson.dev/keelson/pkg/internal/plan/render"
	"keelson.dev/keelson/pkg/internal/platform/sysuser"
)

// Target is a plan resolved for one host. Each certificate is the host's existing certificate if that is valid, and otherwise a new
// certificate.
type Target struct {
	Dirs       []render.Dir
	Links      []render.Link
	Files      []render.File
	Processes  map[string]supervise.Spec
	StaticPods map[string]StaticPod
	Absent     []render.MarkedFile
	Sysctls    []profile.Sysctl
	Floors     map[string]int
	// Certificates holds the parsed certificates that are in Files.
	Certificates []*x509.Certificate
	// Stale lists the unplanned entries in the plan's exclusive directories.
	Stale []string
	// Skipped has an error for each optional file that cannot be written.
	Skipped []error

	optional []string
}

// StaticPod is a manifest, ready to be written.
type StaticPod struct {
	File     render.File
	Revision string
}

// Resolve works out the target. It reads the host's certificates and writes nothing.
func Resolve(plan *render.Plan, issuer pki.Issuer, now time.Time) (*Target, error) {
	t := &Target{Dirs: plan.Dirs, Links: plan.Links, Absent: plan.Absent, Sysctls: plan.Sysctls, Floors: plan.Floors, Processes: map[string]supervise.Spec{}, StaticPods: map[string]StaticPod{}}
	t.Files, t.optional = append(t.Files, plan.Files...), plan.Optional
	// An unreadable file counts as missing, and is created again.
	read := func(path string) []byte { content, _ := os.ReadFile(path); return content }

	for _, c := range plan.Certificates {
		pair, err := issuer.Ensure(c.Identity, pki.KeyPair{Cert: read(c.Stem + ".crt"), Key: read(c.Stem + ".key")}, now)
		if err != nil {
			return nil, err
		}
		t.Certificates = append(t.Certificates, pki.CertificateIn(pair.Cert))
		t.Files = append(t.Files,
			render.File{Path: c.Stem + ".key", Mode: 0o600, Owner: c.Owner, Content: pair.Key, Secret: true},
			render.File{Path: c.Stem + ".crt", Mode: 0o644, Content: pair.Cert, Secret: true})
	}
	for _, k := range plan.Kubeconfigs {
		have := read(k.Path)
		if _, err := groupID(k.Group); err != nil {
			t.Skipped = append(t.Skipped, fmt.Errorf("the group of %s: %w; create it, or give its number", k.Path, err))
			continue
		} else if k.Borrowed && pki.IsForeignKubeconfig(have) {
			t.Skipped = append(t.Skipped, fmt.Errorf("kubeconfig.path: %s holds something other than Keelson's kubeconfig, which would be lost; move it, or choose another path", k.Path))
			continue
		}
		content, err := pki.EnsureKubeconfig(issuer, k.Identity, k.Server, have, now)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", k.Path, err)
		}
		t.Certificates = append(t.Certificates, pki.CertificateIn(content))
		t.Files = append(t.Files, render.File{Path: k.Path, Mode: k.Mode, Group: k.Group, Content: content, Secret: true})
	}

	t.Certificates = slices.DeleteFunc(t.Certificates, func(c *x509.Certificate) bool { return c == nil }) // not yet issued to an agent
	t.Stale = stale(plan.Exclusive, t.Files)

	contents := map[string][]byte{}
	for _, file := range t.Files {
		contents[file.Path] = file.Content
	}
	for _, p := range plan.Processes {
		t.Processes[p.Name] = supervise.Spec{
			Name: p.Name, Path: p.Path, Args: p.Args, Env: p.Env, User: p.User, Label: p.Label,
			Inputs: digest(sumOf(withEntries(p.UserInputs)), p.Inputs, contents),
		}
	}
	for _, p := range plan.StaticPods {
		pod := p.Pod.DeepCopy()
		plain, err := yaml.Marshal(pod)
		if err != nil {
			return nil, err
		}
		revision := digest(append(plain, sumOf(p.UserFiles)...), p.Inputs, contents)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, render.RevisionAnnotation, revision)
		manifest, err := yaml.Marshal(pod)
		if err != nil {
			return nil, err
		}
		t.StaticPods[pod.Name] = StaticPod{File: render.File{Path: p.Path, Mode: 0o600, Content: manifest}, Revision: revision}
	}
	return t, nil
}

// Content returns what a file is to hold.
func (t *Target) Content(path string) []byte {
	if i := slices.IndexFunc(t.Files, func(f render.File) bool { return f.Path == path }); i >= 0 {
		return t.Files[i].Content
	}
	return nil
}

// withEntries returns paths, plus the entries of each path that is a directory.
func withEntries(paths []string) []string {
	all := slices.Clone(paths)
	for _, path := range paths {
		entries, _ := os.ReadDir(path)
		for _, entry := range entries {
			all = append(all, filepath.Join(path, entry.Name()))
		}
	}
	return all
}

// sumOf returns checksums of the paths that are regular files. It skips an unreadable file; the program that uses the file reports
// that error.
func sumOf(paths []string) (sums []byte) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if file, err := os.Open(path); err == nil {
			hash := sha256.New()
			_, _ = io.Copy(hash, file)
			file.Close()
			sums = hash.Sum(append(sums, path...))
		}
	}
	return sums
}

func digest(own []byte, inputs []string, contents map[string][]byte) string {
	hash := sha256.New()
	hash.Write(own)
	for _, path := range inputs {
		fmt.Fprintf(hash, "%q %d %s", path, len(contents[path]), contents[path])
	}
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// ownerOf returns the numbers of a file's user and group.
func ownerOf(file render.File) (uid, gid int, err error) {
	if uid, gid = sysuser.IDs(file.Owner); file.Group != "" {
		gid, err = groupID(file.Group)
	}
	return uid, gid, err
}

// groupID returns the number of a group. No group means that of the running process.
func groupID(group string) (int, error) {
	if group == "" {
		return os.Getegid(), nil
	}
	if id, err := strconv.Atoi(group); err == nil {
		return id, nil
	}
	found, err := user.LookupGroup(group)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(found.Gid)
}
