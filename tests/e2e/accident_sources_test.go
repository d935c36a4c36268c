package e2e

import (
	"strings"
	"testing"
	"time"
)

func (h host) putChart(name string) (spec string) {
	h.T.Helper()
	h.write("/srv/"+name+".tgz", string(chartArchive(h, name, "1.0.0", map[string]string{"templates/a.yaml": configMap(name, "x")})))
	return "  charts: {" + name + ": {chart: /srv/" + name + ".tgz}}\n"
}

func TestAccidentsToManifests(t *testing.T) {
	accident(t)
	h := newHost(t)
	h.StartServer()
	h.AwaitHealthy()
	drop := func(h host, names ...string) (same func(host)) {
		for _, name := range names {
			h.write(manifestsDir+name+".yaml", configMap(name, "x"))
		}
		return h.watch(append([]string{"configmap"}, names...)...)
	}

	h.try("most of many files go together", func(h host) {
		same := drop(h, "m1", "m2", "m3", "m4")
		h.Sh("cd " + manifestsDir + "; rm m1.yaml m2.yaml m3.yaml")
		time.Sleep(pastTheGrace)
		same(h)
		h.says("manifests/m1.yaml is orphaned", "most of the files went at once", "keelson stack remove manifests/m1.yaml")
		h.Contains(h.Fails(2, "keelson", "stack", "remove", "manifests/m1.yaml"), "ConfigMap default/m1", "--yes")
		h.Contains(h.Fails(1, "keelson", "stack", "remove", "manifests/m4.yaml", "--yes"), "nothing of manifests/m4.yaml is orphaned")
		h.Run("keelson", "stack", "remove", "manifests/m1.yaml", "manifests/m2.yaml", "manifests/m3.yaml", "--yes")
		h.Equal("what is left", h.Kubectl("get", "configmaps", "-l", "keelson.dev/stack", "-o", "name"), "configmap/m4\n")
		h.awaitNo("orphaned")
	})
	h.try("a file is renamed, with a typo in it", func(h host) {
		same := drop(h, "renamed")
		h.Sh("cd " + manifestsDir + "; (cat renamed.yaml; echo ' data: [') >new.yaml; rm renamed.yaml")
		time.Sleep(pastTheGrace)
		h.write(manifestsDir+"new.yaml", configMap("renamed", "mended"))
		h.saysWord("renamed", "mended")
		same(h)
	})
	h.try("a file is cut short", func(h host) {
		h.write(manifestsDir+"cut.yaml", configMap("head", "x")+"# a comment\n"+configMap("tail", "x"))
		same := h.watch("configmap", "head", "tail")
		h.write(manifestsDir+"cut.yaml", configMap("head", "x")+"# a com")
		time.Sleep(pastTheGrace)
		same(h)
		h.says("cut.yaml:6: the file is cut short")
		h.write(manifestsDir+"cut.yaml", configMap("head", "x")+configMap("tail", "x"))
	})
	h.try("a source's Secret is deleted", func(h host) {
		same := drop(h, "secret")
		h.Kubectl("-n", "kube-system", "delete", "secrets", "-l", "keelson.dev/source")
		time.Sleep(pastTheGrace)
		same(h)
		h.awaitNo("orphaned")
	})
	h.try("an object owns a claim", func(h host) {
		drop(h, "owner")
		h.apply(claim("owned", "ReadWriteOnce"))
		h.Kubectl("patch", "pvc", "owned", "--type", "merge", "-p", h.Kubectl("get", "configmap", "owner", "-o",
			`jsonpath={"{"}"metadata":{"{"}"ownerReferences":[{"{"}"apiVersion":"v1","kind":"ConfigMap","name":"owner","uid":"{.metadata.uid}"}]}}`))
		same := h.watch("configmap/owner", "pvc/owned")
		h.Run("rm", manifestsDir+"owner.yaml")
		time.Sleep(pastTheGrace)
		same(h)
		h.says("it owns the claim default/owned")
		h.Contains(h.Fails(2, "keelson", "stack", "remove", "manifests/owner.yaml"), "the data of a claim")
		h.Run("keelson", "stack", "remove", "manifests/owner.yaml", "--yes")
		h.awaitGone("configmap/owner", "pvc/owned")
	})
	h.try("the directory is moved away, and the node reloads", func(h host) {
		same := drop(h, "moved")
		h.Run("mv", manifestsDir, "/var/away")
		h.reload()
		time.Sleep(pastTheGrace)
		h.Sh("rm -rf " + manifestsDir + "; mv /var/away " + manifestsDir)
		same(h)
		h.awaitNo("orphaned")
	})
	h.try("a mount covers the directory", func(h host) {
		same := drop(h, "covered")
		h.Run("mount", "-t", "tmpfs", "tmpfs", manifestsDir)
		time.Sleep(pastTheGrace)
		h.Run("umount", manifestsDir)
		same(h)
	})
}

func TestAccidentsToTheConfig(t *testing.T) {
	accident(t)
	hosts := newHosts(t, 2)
	h, joiner := hosts[0], hosts[1]
	const dropIn, header = "/etc/keelson/config.yaml.d/site.yaml", "apiVersion: keelson.dev/v1\nkind: Config\nspec:\n"
	spec, site := "  profile: cis\n"+h.putChart("shop"), header+"  disable: [metrics-server]\n"+h.putChart("blog")
	h.configure(spec)
	h.write(dropIn, site)
	h.write(manifestsDir+"app.yaml", configMap("app", "new"))
	h.StartServer()
	h.AwaitHealthy()
	mended := func(h host) {
		h.configure(spec)
		h.write(dropIn, site)
		h.write(manifestsDir+"app.yaml", configMap("app", "new"))
		h.reload()
		h.AwaitHealthy()
	}
	watchAll := func(h host) func(host) { mended(h); return h.watch("configmap", "app", "shop", "blog") }

	h.try("a start without the config and the manifests", func(h host) {
		same := watchAll(h)
		h.whileDown("server", "rm -r /etc/keelson "+manifestsDir)
		h.AwaitHealthy()
		time.Sleep(pastTheGrace)
		same(h)
		h.says("profile cis", "manifests/app.yaml is orphaned", "charts/shop is orphaned", "keelson stack remove keys/profile")
		mended(h)
		h.awaitNo("orphaned")
	})
	h.try("the config is emptied", func(h host) {
		same := watchAll(h)
		h.write(configFile, "")
		h.reload()
		time.Sleep(pastTheGrace)
		h.says("profile cis")
		same(h)
	})
	h.try("the config is cut short", func(h host) {
		same := watchAll(h)
		h.change("  profile: cis\n  # The applications.\n" + h.putChart("shop"))
		h.configure("  profile: cis\n  # The app")
		h.reload()
		time.Sleep(pastTheGrace)
		same(h)
		h.says("config.yaml:5: the file is cut short")
	})
	h.try("a drop-in vanishes", func(h host) {
		same := watchAll(h)
		h.Run("mv", dropIn, dropIn+".bak")
		h.reload()
		time.Sleep(pastTheGrace)
		same(h)
		h.Prints("metrics-server disabled", "sh", "-c", "keelson stack list | tr -s ' '")
		h.Run("keelson", "stack", "remove", "charts/blog", "keys/disable", "--yes")
		h.awaitGone("configmap", "blog")
		h.shows("metrics-server", "-n", "kube-system", "deployments")
		h.awaitNo("orphaned")
	})
	h.try("a chart is moved to a namespace that it cannot be in", func(h host) {
		same := watchAll(h)
		h.Kubectl("create", "namespace", "closed")
		h.Kubectl("-n", "closed", "create", "quota", "none", "--hard", "configmaps=0")
		h.shows("configmaps: ", "-n", "closed", "quota")
		h.change(strings.Replace(spec, "shop.tgz", "shop.tgz, namespace: closed", 1))
		h.says("charts/shop has failed")
		same(h)
	})
	h.try("a server joins with old files", func(h host) {
		mended(h)
		joiner := joiner.in(h.T)
		joiner.write(manifestsDir+"app.yaml", configMap("app", "old"))
		joiner.write(manifestsDir+"retired.yaml", configMap("retired", "old"))
		joiner.Join("server", h.Node, h.Token("server"))
		joiner.AwaitHealthy()
		time.Sleep(10 * time.Second)
		h.Equal("the objects", h.Kubectl("get", "configmap", "app", "retired", "--ignore-not-found", "-o", "jsonpath={..data.word}"), "new")
		joiner.says("manifests/app.yaml was on this host before it joined", "keelson stack apply manifests/retired.yaml")
		joiner.Run("keelson", "stack", "apply", "manifests/retired.yaml")
		h.saysWord("retired", "old")
		h.saysWord("app", "new")
	})
}
