package diagnose

import (
	"archive/tar"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/config"
	"keelson.dev/keelson/pkg/internal/model/token"
)

// Redact removes anything that looks like a secret from a text.
func Redact(text string) string {
	const hidden = "[hidden]"
	text = token.Hide(text)
	for _, rule := range [][2]string{
		{`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`, hidden},
		{`keelson-recovery-\d+-\w+|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*`, hidden},
		{`(://)[^/\s"@]+@`, "${1}" + hidden + "@"},
		{`(?i)\b(bearer|basic) [\w.~+/=-]{8,}`, "$1 " + hidden},
		{`(?i)((?:password|passwd|secret|token|credential|signature|(?:access|api|secret)[_-]?key)\w*(?:\\*"?=|\\*":)\s*\\*"?)[^\s"\\&,]+`, "${1}" + hidden},
	} {
		text = regexp.MustCompile(rule[0]).ReplaceAllString(text, rule[1])
	}
	return text
}

// Archive gathers text files for someone else to read. Callers must not add a file that holds a key, or a whole object from the
// cluster. Archive redacts everything that is added.
type Archive struct {
	files   map[string]string
	secrets []string
}

// Add adds a file. If err is not nil, the file ends with the reason why it is incomplete.
func (a *Archive) Add(name, text string, err error) {
	if a.files == nil {
		a.files = map[string]string{}
	}
	if a.files[name] = text; err != nil {
		a.files[name] += "\nincomplete: " + err.Error() + "\n"
	}
}

// AddJSON adds a value as a JSON file.
func (a *Archive) AddJSON(name string, value any, err error) {
	text, failed := json.MarshalIndent(value, "", "  ")
	a.Add(name, string(text)+"\n", errors.Join(err, failed))
}

// AddConfig adds the settings that are not defaults. For a setting in which users may put secrets, it adds only the name. It also
// hides tokens and the values of extraArgs and extraEnv in all other files.
func (a *Archive) AddConfig(loaded *config.Loaded) {
	var text strings.Builder
	for _, setting := range loaded.Settings() {
		if regexp.MustCompile(`^(stacks|charts)\b|\.extra(Args|Env)\b`).MatchString(setting.Key) || setting.Hidden {
			setting.Value = "[hidden]"
		}
		if setting.Source != "default" {
			fmt.Fprintf(&text, "%s: %v  # %s\n", setting.Key, setting.Value, setting.Source)
		}
	}
	a.Add("config.txt", text.String(), nil)
	spec := loaded.Spec
	a.secrets = append(a.secrets, spec.Token, spec.AgentToken)
	for _, c := range []v1.Component{spec.APIServer, spec.ControllerManager, spec.Scheduler, spec.Kubelet, spec.KubeProxy, spec.Etcd} {
		a.secrets = slices.AppendSeq(a.secrets, maps.Values(c.ExtraEnv))
		for _, arg := range c.ExtraArgs {
			_, value, _ := strings.Cut(arg, "=")
			a.secrets = append(a.secrets, value)
		}
	}
}

// Write writes a gzipped tar file, with everything in one directory.
func (a *Archive) Write(w io.Writer, dir string) error {
	const shortestSecret = 8 // hiding "true" or "2" would leave nothing to read
	packed := gzip.NewWriter(w)
	archive := tar.NewWriter(packed)
	for _, name := range slices.Sorted(maps.Keys(a.files)) {
		text := a.files[name]
		for _, secret := range a.secrets {
			if len(secret) >= shortestSecret {
				text = strings.ReplaceAll(text, secret, "[hidden]")
			}
		}
		text = Redact(text)
		if err := archive.WriteHeader(&tar.Header{Name: path.Join(dir, name), Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()}); err != nil {
			return err
		} else if _, err := io.WriteString(archive, text); err != nil {
			return err
		}
	}
	return cmp.Or(archive.Close(), packed.Close())
}
