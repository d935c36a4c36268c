package kubeconfig

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
)

const signed = `{apiVersion: v1, kind: Config, current-context: keelson, clusters: [{name: keelson, cluster: {server: "https://a", certificate-authority-data: Y2E=}}],
  users: [{name: keelson, user: {client-key-data: a2V5}}], contexts: [{name: keelson, context: {cluster: keelson, user: keelson}}]}`

// The result is read with kubectl's own library.
func TestMergeInto(t *testing.T) {
	const theirs = `apiVersion: v1
kind: Config
current-context: "no"
preferences: {}
clusters: [{name: "1.10", cluster: {server: "https://b", extensions: [{name: x, extension: {at: "Mon, 04 Jan"}}]}}]
contexts: [{name: "no", context: {cluster: "1.10", user: sso, namespace: "007"}}]
users: [{name: sso, user: {exec: {command: login, args: ["on", "1e3"], env: null, interactiveMode: Never}}}]
`
	for name, test := range map[string]struct{ text, current, refusal string }{
		"no file":                        {"", "shop", ""},
		"other clusters":                 {theirs, "no", ""},
		"saved on Windows":               {"\ufeff" + strings.ReplaceAll(theirs, "\n", "\r\n"), "no", ""},
		"kubectl's empty file":           {"apiVersion: v1\nclusters: null\ncontexts: null\ncurrent-context: \"\"\nkind: Config\nusers: null\n", "shop", ""},
		"another cluster of that name":   {strings.ReplaceAll(theirs, `"1.10"`, "shop"), "", `another cluster named "shop"`},
		"another cluster's context":      {strings.ReplaceAll(theirs, `"no"`, "shop"), "", `the context "shop"`},
		"a user of another cluster":      {strings.ReplaceAll(theirs, "sso", "me@shop"), "", `the context "no"`},
		"something that is another kind": {"- a\n", "", "is not a kubeconfig"},
	} {
		path := filepath.Join(t.TempDir(), "config")
		if test.text != "" && os.WriteFile(path, []byte(test.text), 0o600) != nil {
			t.Fatal(path)
		}
		named, err := Named(signed, "shop", "me@shop", "shop")
		if err != nil {
			t.Fatal(err)
		}
		_, _ = named.MergeInto(path)
		current, err := named.MergeInto(path)
		after, _ := os.ReadFile(path)
		if test.refusal != "" {
			if err == nil || !strings.Contains(err.Error(), test.refusal) || string(after) != test.text {
				t.Errorf("%s: %v\n%s", name, err, after)
			}
			continue
		}
		got, loadErr := clientcmd.Load(after)
		if err != nil || loadErr != nil || current != test.current || string(got.AuthInfos[got.Contexts["shop"].AuthInfo].ClientKeyData) != "key" {
			t.Fatalf("%s: %v, %v, %q\n%s", name, err, loadErr, current, after)
		}
		delete(got.Clusters, "shop")
		delete(got.Contexts, "shop")
		delete(got.AuthInfos, "me@shop")
		if want, _ := clientcmd.Load([]byte(theirs)); test.current == "no" && !reflect.DeepEqual(got, want) {
			t.Errorf("%s: the rest has changed:\n%s", name, after)
		}
	}
}
