package cis

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/audit/policy"
	"k8s.io/client-go/kubernetes/fake"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/manifests"
	"keelson.dev/keelson/pkg/internal/security/audit"
)

func TestAPodMustBeRefusedEverywhere(t *testing.T) {
	const restricted = "defaults: {enforce: restricted}\n"
	for name, test := range map[string]struct {
		config, namespaces string
		want               audit.Result
	}{
		"the profile":                  {restricted + "exemptions: {namespaces: [kube-system]}", "default kube-system a", audit.Pass},
		"only default is labelled":     {"", "default=restricted a", audit.Fail},
		"all are labelled, for now":    {"", "default=restricted a=restricted", audit.Fail},
		"one is opened by its label":   {restricted, "default a=privileged", audit.Warn},
		"all are opened":               {restricted, "default=privileged a=privileged", audit.Fail},
		"one is exempt":                {restricted + "exemptions: {namespaces: [b]}", "a b", audit.Warn},
		"a user is exempt":             {restricted + "exemptions: {usernames: [ci]}", "default", audit.Warn},
		"a runtime class is exempt":    {restricted + "exemptions: {runtimeClasses: [runc]}", "default", audit.Warn},
		"a policy guards them all":     {"", "guarded-a guarded-b", audit.Pass},
		"a policy guards only a first": {"", "guarded-a b", audit.Fail},
	} {
		var (
			config     podSecurityConfig
			namespaces []corev1.Namespace
			levels     = map[string]string{}
		)
		if err := yaml.Unmarshal([]byte(test.config), &config); err != nil {
			t.Fatal(err)
		}
		for text := range strings.FieldsSeq(test.namespaces) {
			name, level, _ := strings.Cut(text, "=")
			levels[name], namespaces = level, append(namespaces, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{enforceLabel: level}}})
		}
		got := judgeAdmission(config, namespaces, func(name string) (answer, error) {
			if strings.HasPrefix(name, "guarded") {
				return byPolicy, nil
			} else if (levels[name] == "restricted" || levels[name] == "" && config.Defaults.Enforce != "") && !slices.Contains(config.Exemptions.Namespaces, name) {
				return byPodSecurity, nil
			}
			return admitted, nil
		})
		if got.Result != test.want {
			t.Errorf("%s: %+v, want %d", name, got, test.want)
		}
	}
}

func TestNamespacesAreListedOnceForEachAudit(t *testing.T) {
	client, shared := fake.NewSimpleClientset(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}}), new(sharedNamespaces)
	const controls = 3
	for audits := 1; audits <= 2; audits++ {
		for range controls {
			list, err := shared.acquire(t.Context(), audit.Env{Clientset: client})
			if err != nil || len(list) != 1 || list[0].Name != "default" {
				t.Fatalf("got %v, %v", list, err)
			}
			clear(list) // a control may change its copy
		}
		for range controls {
			shared.release()
		}
		if requests := len(client.Actions()); requests != audits {
			t.Errorf("%d audits have made %d requests", audits, requests)
		}
	}
}

func TestGapsInAnAuditPolicy(t *testing.T) {
	stock, _ := manifests.FS.ReadFile("cis/audit-policy.yaml")
	for first, want := range map[string]string{
		"{level: None, users: ['system:kube-proxy']}":                                         "",
		"{level: None, userGroups: ['system:nodes']}":                                         "",
		"{level: None, namespaces: [kube-system]}":                                            "no record of secrets in kube-system",
		"{level: None, userGroups: ['system:serviceaccounts']}":                               "by someone in system:serviceaccounts",
		"{level: None, verbs: [list]}":                                                        "no record of secrets",
		"{level: None, resources: [{resources: [services/proxy]}]}":                           "no record of services/proxy",
		"{level: None, resources: [{resources: [secrets], resourceNames: [root]}]}":           "no record of secrets",
		"{level: Metadata, omitStages: [ResponseComplete]}":                                   "no record of pods",
		"{level: Request, resources: [{resources: [configmaps]}]}":                            "configmaps at the level Request",
		"{level: Request, resources: [{group: authentication.k8s.io}]}":                       "tokenreviews at the level Request",
		"{level: RequestResponse, users: ['system:apiserver'], resources: [{resources: []}]}": "secrets at the level RequestResponse",
	} {
		rules, err := policy.LoadPolicyFromBytes([]byte(strings.Replace(string(stock), "rules:\n", "rules:\n  - "+first+"\n", 1)))
		if err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(gapsIn(rules), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: got %.200q, want %q", first, got, want)
		}
	}
}
