package chartobjects

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	"helm.sh/helm/v4/pkg/strvals"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	kubejson "sigs.k8s.io/json"

	"keelson.dev/keelson/pkg/internal/model/manifest"
	"keelson.dev/keelson/pkg/internal/model/override"
	"keelson.dev/keelson/pkg/internal/network/registryproxy"
	"keelson.dev/keelson/pkg/internal/stacks/helm"
	"keelson.dev/keelson/pkg/internal/stacks/source"
)

// maxReleaseName is Helm's limit.
const maxReleaseName = 53

// spec holds the fields of a HelmChart that say what to install. A HelmChartConfig has only the values.
type spec struct {
	Chart           string         `json:"chart"`
	Repo            string         `json:"repo"`
	Version         string         `json:"version"`
	ChartContent    string         `json:"chartContent"`
	TargetNamespace string         `json:"targetNamespace"`
	Timeout         string         `json:"timeout"`
	TakeOwnership   bool           `json:"takeOwnership"`
	Set             map[string]any `json:"set"`

	ValuesContent string         `json:"valuesContent"`
	Values        map[string]any `json:"values"`
	ValuesSecrets []struct {
		Name string   `json:"name"`
		Keys []string `json:"keys"`
		// IgnoreUpdates also makes the Secret optional.
		IgnoreUpdates bool `json:"ignoreUpdates"`
	} `json:"valuesSecrets"`

	access
}

func specOf(object *unstructured.Unstructured) (s spec, err error) {
	if object == nil {
		return s, nil
	}
	text, _ := json.Marshal(object.Object["spec"]) // it was read as JSON
	return s, kubejson.UnmarshalCaseSensitivePreserveInts(text, &s)
}

// reader turns HelmCharts into sources.
type reader struct {
	api        kubernetes.Interface
	registries registryproxy.Source
}

// local returns the source of a HelmChart and its HelmChartConfig, which may be nil.
func (r reader) local(ctx context.Context, chart, config *unstructured.Unstructured) source.Local {
	release := helm.Release{Name: chart.GetName()}
	own, err := specOf(chart)
	more, configErr := specOf(config)
	var watched []string
	if err = cmp.Or(err, configErr); err == nil {
		release.Values, watched, err = r.values(ctx, own, more)
	}
	return source.Local{
		Name: source.ChartObjects + chart.GetName(), Digest: digestOf(own, more, watched, fmt.Sprint(err)),
		Load: func(ctx context.Context, has source.Content) (content source.Content, failure error) {
			if failure = err; failure == nil {
				content, failure = r.load(ctx, release, own, has)
			}
			if failure != nil {
				failure = &fault{chart, failure}
			}
			return content, failure
		},
	}
}

// fault is what keeps a HelmChart from being installed.
type fault struct {
	chart *unstructured.Unstructured
	cause error
}

func (f *fault) Error() string { return "the HelmChart " + f.chart.GetName() + ": " + f.cause.Error() }

func digestOf(parts ...any) string {
	text, _ := json.Marshal(parts) // they were read as JSON
	return digest.FromBytes(text).Encoded()
}

func (r reader) load(ctx context.Context, release helm.Release, s spec, has source.Content) (source.Content, error) {
	release.Namespace, release.TakeOwnership = cmp.Or(s.TargetNamespace, metav1.NamespaceSystem), s.TakeOwnership
	content := source.Content{Release: &release, Fetched: digestOf(s.Repo, s.Chart, s.Version, s.ChartContent)}
	var err error
	if release.Timeout, err = time.ParseDuration(cmp.Or(s.Timeout, "0")); err != nil || release.Timeout < 0 {
		return content, fmt.Errorf("timeout is %.40q; write a time such as 10m", s.Timeout)
	} else if len(release.Name) > maxReleaseName {
		return content, fmt.Errorf("its name has more than %d characters, which Helm refuses; rename it", maxReleaseName)
	} else if len(validation.IsDNS1123Label(release.Namespace)) > 0 {
		return content, fmt.Errorf("targetNamespace is %.80q, which is not a namespace's name; correct it", release.Namespace)
	}
	// A change of values needs no network, and does not bring another version.
	if has.Fetched == content.Fetched && has.Release != nil {
		release.Archive, release.Parts = has.Release.Archive, has.Release.Parts
		return content, nil
	}
	archive, err := r.archive(ctx, s)
	if err != nil {
		return content, err
	}
	release.SetArchive(archive)
	return content, release.Check()
}

func (r reader) archive(ctx context.Context, s spec) ([]byte, error) {
	isURL := regexp.MustCompile(`^(https?|oci)://`).MatchString
	switch {
	case s.ChartContent != "":
		archive, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(s.ChartContent), ""))
		if err != nil {
			return nil, errors.New("chartContent is not in base64; write the output of `base64 CHART.tgz`")
		}
		return archive, nil
	case strings.Contains(s.Chart+s.Repo, "%{KUBERNETES_API}%"):
		return nil, errors.New("the API server has no static files; put the archive into chartContent, or name it under the config key charts")
	case s.Chart == "", s.Repo == "" && !isURL(s.Chart):
		return nil, errors.New("it names no chart; give it repo and chart, or a whole URL as chart, or chartContent")
	}
	from, err := r.withAccess(ctx, s)
	if err != nil {
		return nil, err
	}
	return helm.Fetch(ctx, from, s.location())
}

// values merges the values as k3s does: the HelmChart's, then the HelmChartConfig's, then the field set. watched holds the
// digests of the Secrets' values whose change is to cause an upgrade.
func (r reader) values(ctx context.Context, own, more spec) (values map[string]any, watched []string, err error) {
	values = map[string]any{}
	add := func(name string, text []byte) error {
		parsed, err := manifest.Values(name, text)
		values = override.Overlay(values, parsed)
		return err
	}
	for _, s := range []spec{own, more} {
		if err := add("valuesContent", []byte(s.ValuesContent)); err != nil {
			return nil, nil, err
		}
		values = override.Overlay(values, runtime.DeepCopyJSON(s.Values)) // set changes nested values in place
		for _, from := range s.ValuesSecrets {
			secret, err := r.api.CoreV1().Secrets(metav1.NamespaceSystem).Get(ctx, from.Name, metav1.GetOptions{})
			if apierrors.IsNotFound(err) {
				secret = new(corev1.Secret)
			} else if err != nil {
				return nil, nil, err
			}
			for _, key := range from.Keys {
				text, has := secret.Data[key]
				if !has && !from.IgnoreUpdates {
					return nil, nil, fmt.Errorf("valuesSecrets needs the key %q of the Secret %q in kube-system; create it", key, from.Name)
				} else if err := add("the Secret "+from.Name, text); err != nil {
					return nil, nil, err
				} else if !from.IgnoreUpdates {
					watched = append(watched, digestOf(text))
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(own.Set)) {
		if err := set(values, name, own.Set[name]); err != nil {
			return nil, nil, fmt.Errorf("set has %.80q, which `helm --set` would refuse; put that value into valuesContent", name)
		}
	}
	return values, watched, nil
}

// set gives a value its type as k3s does: only numbers without quotes, booleans and null are not text.
func set(values map[string]any, name string, value any) error {
	text, isText := value.(string)
	switch value.(type) {
	case map[string]any, []any:
		return errors.New("it is not a single value")
	case nil:
		return strvals.ParseInto(name+"=null", values)
	}
	if !isText || slices.Contains([]string{"true", "false", "null"}, strings.ToLower(text)) {
		return strvals.ParseInto(fmt.Sprint(name, "=", value), values)
	}
	// A comma is part of the text, whether or not the user has escaped it.
	escaped := regexp.MustCompile(`\\.|,`).ReplaceAllStringFunc(text, func(found string) string { return `\` + strings.TrimPrefix(found, `\`) })
	return strvals.ParseIntoString(name+"="+escaped, values)
}
