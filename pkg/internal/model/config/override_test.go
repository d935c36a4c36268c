package config

import (
	"strings"
	"testing"
)

func TestListsOutsideFiles(t *testing.T) {
	enter(t, files{"config.yaml": header + "  disable: coredns"})
	got, err := loadHere(Sources{
		Env: []string{
			"KEELSON_TLS_SAN=a, b\r", "KEELSON_DISABLE=[]", `KEELSON_NODE_LABEL=[a=1.10, "b="]`,
			"KEELSON_KUBELET_ARG=a=1,2 \n\t--b", `KEELSON_ETCD_ARG=[a=1, "b=c d"]`, "KEELSON_SCHEDULER_ARG=lost=1",
		},
		Flags: flags{"scheduler-arg": {"a=1,2", "b=c d"}, "node-label": {"c=1,d=2", "d=3"}},
	})
	must(t, err)
	want := defaults()
	want.TLSSANs = []string{"a", "b"}
	want.NodeLabels = map[string]string{"a": "1.10", "b": "", "c": "1", "d": "3"}
	want.Kubelet.ExtraArgs = []string{"--a=1,2", "--b"}
	want.Etcd.ExtraArgs = []string{"--a=1", "--b=c d"}
	want.Scheduler.ExtraArgs = []string{"--a=1,2", "--b=c d"}
	equal(t, got.Spec, want)
}

func TestVariableFaults(t *testing.T) {
	const rule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
	enter(t, nil)
	for entry, want := range map[string]string{
		"KEELSON_NODE_NAEM=a":             "unknown variable; did you mean KEELSON_NODE_NAME?",
		"KEELSON_DATADIR=a":               "unknown variable; did you mean KEELSON_DATA_DIR?",
		"KEELSON_TLS_SANS=a":              "unknown variable; did you mean KEELSON_TLS_SAN?",
		"KEELSON_KUBELET_EXTRA_ARGS=a":    "unknown variable; did you mean KEELSON_KUBELET_ARG?",
		"KEELSON_WRITE_KUBECONFIG_MODE=a": "unknown variable; did you mean KEELSON_KUBECONFIG_MODE?",
		"KEELSON_CONFIG_FILE=a":           "unknown variable; did you mean KEELSON_CONFIG?",
		"KEELSON_TLS_SAN=[a":              `tlsSANs starts with '[' but is not a YAML list; write it as [a, "b c", "*.d"]`,
		"KEELSON_TLS_SAN=[[a]]":           "tlsSANs item 1 is a list; write a single value, in quotes if it holds ':' or brackets",
		"KEELSON_NODE_LABEL=a":            `nodeLabels "a" has no '='; write name=value, or name= for an empty value`,
		"KEELSON_NODE_LABEL=a=b c":        `nodeLabels "a" cannot have the value "b c"; use ` + rule,
		"KEELSON_NODE_LABEL=a/b/c=d":      `nodeLabels "a/b/c" is not a label name; after an optional prefix such as "example.com/", use ` + rule,
	} {
		_, err := loadHere(Sources{Env: []string{entry}})
		name, _, _ := strings.Cut(entry, "=")
		wantFaults(t, err, name+": "+want)
	}
}

func TestForeignVariablesOnlyWarn(t *testing.T) {
	enter(t, nil)
	got, err := loadHere(Sources{Env: []string{
		"KEELSON_SERVICE_HOST=a", "KEELSON_PORT=a", "KEELSON_SANDBOX_DIR=/s", "KEELSON_NODE_NAEM=", "NODE_NAME=a", "KEELSON_", "",
	}})
	must(t, err)
	equal(t, got.Spec, defaults())
	equal(t, got.Warnings, []string{"KEELSON_PORT: unknown variable, ignored", "KEELSON_SERVICE_HOST: unknown variable, ignored"})
}

func TestSecretsStayOutOfMessages(t *testing.T) {
	const secret = "hunter2"
	silent := func(_ *Loaded, err error) {
		t.Helper()
		if err == nil || strings.Contains(err.Error(), secret) {
			t.Errorf("want an error without the secret, got %v", err)
		}
	}
	for _, form := range []string{
		"extraArgs: --token %", "extraArgs: [--token, %]", "extraArgs: [--token=a,%]", "extraArgs: {token: %}",
		"extraArgs: |%", "extraArgs: *%", "extraArgs: !% a", `extraArgs: "token=%`, `extraArgs: "token=%\n"`,
		"extraArgs:--token=%", "extraArgs:\n    - token=%: a", "extraArgs:\n\t- token=%", "--token=%: a", "- --token=%",
	} {
		silent(loadText(t, header+"  etcd:\n    "+strings.ReplaceAll(form, "%", secret)))
	}
	enter(t, nil)
	for _, entry := range []string{"KEELSON_ETCD_ARG=--token ", "KEELSON_ETCD_ARG=[token=", "KEELSON_ETCD_ARGS="} {
		silent(loadHere(Sources{Env: []string{entry + secret}}))
	}
	silent(loadHere(Sources{Flags: flags{"etcd-arg": {"--token " + secret}}}))
}
