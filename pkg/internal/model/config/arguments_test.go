package config

import (
	"errors"
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

func someComponents() Components {
	return Components{
		Flags: func(string) map[string]bool {
			return map[string]bool{
				"max-pods": false, "fail-swap-on": true, "feature-gates": false, "audit-log-path": false, "token-auth-file": false, "proxy-mode": false,
				"enable-admission-plugins": false, "disable-admission-plugins": false, "admission-control-config-file": false, "tls-sni-cert-key": false,
			}
		},
		Mounted: func(_ string, spec v1.Spec) (paths []string) {
			for _, mount := range spec.APIServer.ExtraMounts {
				paths = append(paths, strings.Split(mount, ":")[1])
			}
			return paths
		},
	}
}

func TestArgumentsAreChecked(t *testing.T) {
	for text, want := range map[string]string{
		"kubelet: {extraArgs: [max-pods=1, --fail-swap-on, max_pods=2]}":                 "",
		"kubelet: {path: /opt/kubelet, extraArgs: [own=1, config=/k]}":                   "",
		"scheduler: {image: a.test/scheduler:1, extraArgs: [own=1]}":                     "",
		"apiServer: {extraArgs: [token-auth-file=/in/t], extraMounts: ['/out:/in']}":     "",
		"kubelet: {extraArgs: [max-pod=hush]}":                                           `kubelet.extraArgs item 1: kubelet has no flag "--max-pod"; did you mean --max-pods?`,
		"kubelet: {extraArgs: [--max-pods]}":                                             "kubelet.extraArgs item 1: --max-pods needs a value; write --max-pods=VALUE",
		"etcd: {extraArgs: [--help]}":                                                    "etcd.extraArgs item 1: --help makes etcd exit at once; remove it",
		"kubelet: {extraArgs: [config=/hush]}":                                           "kubelet.extraArgs item 1: --config would replace a setting that the node relies on; put that file's settings under kubelet.config",
		"apiServer: {extraArgs: [token-auth-file=/out/t], extraMounts: ['/out:/in']}":    "apiServer.extraArgs item 1: --token-auth-file names a file that the component's pod cannot see; add the file to apiServer.extraMounts",
		"apiServer: {extraArgs: ['tls-sni-cert-key=/in/c,/k:a.test'], extraMounts: /in}": "apiServer.extraArgs item 1: --tls-sni-cert-key names a file that the component's pod cannot see; add the file to apiServer.extraMounts",
		"apiServer: {extraArgs: [token-auth-file=t]}":                                    `apiServer.extraArgs item 1: --token-auth-file names a file by a relative path; start it with "/"`,
	} {
		enter(t, files{"config.yaml": header + "  " + text})
		_, err := loadHere(Sources{Components: someComponents()})
		if want == "" {
			must(t, err)
			continue
		}
		wantFaults(t, err, "config.yaml:4: "+want)
		if refused, _ := errors.AsType[*Error](err); refused.rest == nil {
			t.Errorf("%s: the rest of the config is missing", text)
		}
	}
}
