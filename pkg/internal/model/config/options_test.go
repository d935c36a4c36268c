package config

import (
	"strings"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
)

func TestComponentKeysInEverySource(t *testing.T) {
	enter(t, files{"config.yaml": header + `  scheduler:
    extraMounts: [/a/, "/b:/c", "/d:rw"]
    resources: {requests: {cpu: 0.5}, limits.memory: 1Gi}
    extraEnv: {A: "1,2", B: file}
  kubelet:
    config:
      maxPods: 250
      evictionHard: {memory.available: 5%}
      allowedUnsafeSysctls: [kernel.msg*, "1"]
      shutdownGracePeriodByPodPriority:
        - {priority: 0, shutdownGracePeriodSeconds: 5}
`})
	got, err := loadHere(Sources{Env: []string{"KEELSON_SCHEDULER_ENV=B=x,y C="}, Flags: flags{"kubelet-setting": {"maxPods=9"}, "proxy-https": {"u:hush@proxy:3128"}}})
	must(t, err)
	equal(t, got.Spec.Scheduler, v1.Component{
		ExtraMounts: []string{"/a:/a:ro", "/b:/c:ro", "/d:/d:rw"},
		Resources:   map[string]string{"requests.cpu": "0.5", "limits.memory": "1Gi"},
		ExtraEnv:    map[string]string{"A": "1,2", "B": "x,y", "C": ""},
	})
	equal(t, got.Spec.Kubelet.Config, map[string]string{
		"maxPods": "9", "evictionHard.memory.available": "5%", "allowedUnsafeSysctls": `[kernel.msg*, "1"]`,
		"shutdownGracePeriodByPodPriority": `[{priority: 0, shutdownGracePeriodSeconds: 5}]`,
	})
	equal(t, got.Spec.Proxy.HTTPS, "http://u:hush@proxy:3128")
	equal(t, strings.Contains(string(got.YAML()), "hush"), false)

	again, err := loadText(t, string(got.YAML()))
	must(t, err)
	got.Spec.Proxy.HTTPS = ""
	equal(t, again.Spec, got.Spec)
}

func TestFaultsOfOptions(t *testing.T) {
	for text, want := range map[string]string{
		"kubelet: {config: {maxPod: 1}}":                               `"maxPod" is no field of KubeletConfiguration`,
		"kubelet: {config: {maxPods: many}}":                           `"many" does not fit maxPods`,
		"kubelet: {config: {staticPodPath: /a}}":                       "is the node's to decide",
		"kubelet: {config: {authorization: '{mode: AlwaysAllow}'}}":    "holds a mapping as text",
		"kubelet: {image: a}":                                          `key "image" is in the wrong place`,
		"etcd: {extraEnv: {A=hush: 1}}":                                "is not a variable's name",
		`etcd: {extraEnv: {A: "hush\n"}}`:                              "contains a line break",
		"etcd: {extraEnv: [A=hush]}":                                   `put a "name: value" line under it for each entry`,
		"scheduler: {extraMounts: [a]}":                                "is not an absolute path",
		"scheduler: {extraMounts: ['/a:/b:/c']}":                       "is not a mount",
		"scheduler: {extraMounts: [/]}":                                "would hide the pod's root",
		"scheduler: {resources: {cpu: 1}}":                             "is not a resource",
		"scheduler: {resources: {limits.cpu: 1e999999999}}":            "write an amount",
		"scheduler: {resources: {limits.memory: 512m}}":                "less than a mebibyte",
		"scheduler: {resources: {limits.cpu: 1, requests.cpu: 1001m}}": "requests more cpu than its limit of 1",
		"runtimes: {runc: /a}":                                         "is not a free name",
		"runtimes: {crun: crun}":                                       "has a program that is not an absolute path",
		"nodeTaints: [a=b]":                                            "is not a taint",
		"balancerPort: 6443":                                           "is the port of another part",
		"balancerPort: 65536":                                          "is not a port",
		"nodePortRange: 2-1":                                           "is not a range of ports",
		"proxy: {http: 'ftp://u:hush@a'}":                              "proxy.http is not a proxy's address",
		"proxy: {noProxy: 'a,b'}":                                      "is not one host",
	} {
		_, err := loadText(t, header+"  "+text)
		if err == nil || !strings.HasPrefix(err.Error(), "config.yaml:4: ") || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s:\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestAnAgentRefusesAServersMappings(t *testing.T) {
	enter(t, nil)
	_, err := loadHere(Sources{Agent: true, Env: []string{"KEELSON_ETCD_ENV=A=1"}})
	wantFaults(t, err, "KEELSON_ETCD_ENV: etcd.extraEnv applies only to a server; remove it from this agent's config")
}
