package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/cluster"
	"keelson.dev/keelson/pkg/internal/layout"
)

// What the keys of k3s and RKE2 mean here.

// convert carries one key over, or says why not.
func (c converter) convert(name string, given peerKey) {
	switched := map[string][2]string{
		"disable-network-policy":            {"disable", cluster.NetworkPolicy},
		"disable-kube-proxy":                {"disable", cluster.KubeProxy},
		"disable-scheduler":                 {"disable", cluster.Scheduler},
		"etcd-disable-snapshots":            {"snapshots.schedule", ScheduleOff},
		"disable-default-registry-endpoint": {"registries.fallback", "false"},
	}
	needless := map[string]string{
		"cluster-init":             "every server has etcd",
		"etcd-s3":                  "snapshots.s3.bucket turns it on",
		"etcd-s3-access-key":       "put it into the file that snapshots.s3.credentialsFile names",
		"etcd-s3-secret-key":       "put it into the file that snapshots.s3.credentialsFile names",
		"secrets-encryption":       "Secrets are always encrypted",
		"disable-cloud-controller": "Keelson runs none",
		"disable-helm-controller":  "Keelson runs none",
		"data-dir":                 "Keelson needs a directory of its own; set dataDir if " + DefaultDataDir + " will not do",
	}
	i := slices.IndexFunc(c.keys, func(k key) bool { return name == k.k3s || name == k.flag && k.k3s == "" })
	switch to, isSwitch := switched[name]; {
	case len(given.items) == 0 && !given.nested:
	case needless[name] != "":
		c.leaveOut(given.at, name, "is not needed: %s", needless[name])
	case strings.HasPrefix(name, "control-plane-resource-"):
		c.convertResources(strings.TrimPrefix(name, "control-plane-resource-"), given.items)
	case i < 0 && !isSwitch:
		c.leaveOut(given.at, quoteName(name), "has no counterpart")
	case given.nested:
		c.leaveOut(given.at, name, "holds a mapping or a list of lists; put quotes around a value that holds ': '")
	case isSwitch:
		if on, err := checkBool(given.items[len(given.items)-1].text); err != nil {
			c.leaveOut(given.at, name, "%v", err)
		} else if on == "true" {
			c.carry(c.key(to[0]), item{to[1], given.at})
		}
	default:
		for _, it := range reshape(c.keys[i], given.items) {
			if text, keep := c.translate(c.keys[i], it); keep {
				c.carry(c.keys[i], item{text, it.at})
			}
		}
	}
}

// convertResources takes RKE2's items such as kube-apiserver-cpu=500m, which are requests or limits.
func (c converter) convertResources(kind string, items []item) {
	form := regexp.MustCompile(`^([a-z-]+)-(cpu|memory)(=.*)$`)
	for _, it := range reshape(key{shape: list}, items) {
		parts := append(form.FindStringSubmatch(it.text), "", "")
		if section := map[string]string{"kube-apiserver": "apiServer", "kube-controller-manager": "controllerManager", "kube-scheduler": "scheduler"}[parts[1]]; section != "" {
			c.carry(c.key(section+".resources"), item{kind + "." + parts[2] + parts[3], it.at})
		} else {
			c.leaveOut(it.at, quote(it.text), "is not about a component that runs as a pod here")
		}
	}
}

// reshape gives a key the items that it takes. The peers take commas and lists alike.
func reshape(k key, items []item) (shaped []item) {
	var texts []string
	for _, it := range items {
		texts = append(texts, it.text)
		for text := range strings.SplitSeq(it.text, ",") {
			if text = strings.TrimSpace(text); text != "" {
				shaped = append(shaped, item{text, it.at})
			}
		}
	}
	switch k.shape {
	case single:
		return []item{{strings.Join(texts, ","), items[0].at}}
	case arguments, entries:
		return items
	}
	return shaped
}

// translate returns a value as we write it, unless it must not be carried over.
func (c converter) translate(k key, it item) (text string, keep bool) {
	switch {
	case k.secret && regexp.MustCompile(`^K10[0-9a-f]+::`).MatchString(it.text):
		c.leaveOut(it.at, k.name, "is bound to the old cluster; make one with `keelson token create`")
		return "", false
	case k.name == "server":
		return c.translateServer(it), true
	case k.name == "profile":
		return regexp.MustCompile(`^cis-[\d.]+$`).ReplaceAllString(it.text, "cis"), true
	case k.name == "cni" && it.text == "canal":
		return cluster.Flannel, true // with policies, as there
	case k.name == "disable":
		name := strings.TrimPrefix(it.text, "rke2-")
		_, err := k.accept(name)
		if err != nil {
			c.leaveOut(it.at, "disable "+quote(it.text), "is not needed: Keelson does not install it")
		}
		return name, err == nil
	case strings.HasSuffix(k.name, ".extraMounts") && !strings.HasSuffix(it.text, ":ro"):
		return strings.TrimSuffix(it.text, ":rw") + ":rw", true // RKE2's default
	case k.shape == arguments:
		return c.translateArgument(k, it)
	}
	return it.text, true
}

func (c converter) translateServer(it item) string {
	c.fail(it.at, "server must name a server of the new cluster: Keelson cannot join one of k3s or RKE2")
	// k3s takes joins on the API's port.
	return strings.TrimSuffix(strings.TrimSuffix(it.text, "/"), ":"+strconv.Itoa(layout.APIPort))
}

func (c converter) translateArgument(k key, it item) (text string, keep bool) {
	name, value, _ := strings.Cut(strings.TrimLeft(it.text, "-"), "=")
	mounts := strings.TrimSuffix(k.name, "Args") + "Mounts"
	inPod := slices.ContainsFunc(c.keys, func(k key) bool { return k.name == mounts })
	switch {
	case strings.HasSuffix(name, "+"), strings.HasSuffix(name, "-"):
		c.leaveOut(it.at, "an item of "+k.k3s, "adds to one of the old defaults; give its whole value")
		return "", false
	case inPod && strings.HasPrefix(value, "/") && name != "audit-log-path":
		c.fail(it.at, "an item of %s names a path of the host; see that %s has it", k.k3s, mounts)
	}
	return "--" + strings.TrimLeft(it.text, "-"), true
}
