package render

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

// Item is one part of a plan, as people see it. Its JSON is part of `keelson plan`.
type Item struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Summary is one line. Content may have any number of lines.
	Summary string `json:"summary,omitempty"`
	Content string `json:"content,omitempty"`
}

func (i Item) String() string {
	text := strings.TrimSuffix(i.Kind+" "+i.Name+": "+i.Summary, ": ") + "\n"
	for line := range strings.Lines(i.Content) {
		text += "    " + strings.TrimSuffix(line, "\n") + "\n"
	}
	return text
}

// Items lists the whole plan, without its secrets.
func (p *Plan) Items() ([]Item, error) {
	var items []Item
	add := func(kind, name, summary, content string) { items = append(items, Item{kind, name, summary, content}) }
	for _, dir := range p.Dirs {
		add("directory", dir.Path, fmt.Sprintf("%04o", dir.Mode), "")
	}
	for _, link := range p.Links {
		add("link", link.Path, link.Target, "")
	}
	for _, file := range p.Files {
		if file.Secret {
			add("file", file.Path, fmt.Sprintf("%04o, content not shown", file.Mode), "")
		} else {
			add("file", file.Path, fmt.Sprintf("%04o", file.Mode), string(file.Content))
		}
	}
	for _, c := range p.Certificates {
		add("certificate", c.Stem+".crt", describe(c.Identity), "")
	}
	for _, k := range p.Kubeconfigs {
		add("kubeconfig", k.Path, fmt.Sprintf("%s, %s, at %s", strings.TrimSpace(fmt.Sprintf("%04o %s", k.Mode, k.Group)), describe(k.Identity), k.Server), "")
	}
	for _, label := range p.Labels {
		add("selinux-label", label.Path, label.Type, "")
	}
	for _, key := range slices.Sorted(maps.Keys(p.Network.Sysctls)) {
		add("sysctl", strings.ReplaceAll(key, "/", "."), p.Network.Sysctls[key], "")
	}
	for _, sysctl := range p.Sysctls {
		add("sysctl", sysctl.Key, sysctl.Value, "")
	}
	for i, services := range p.Network.ServiceCIDR {
		add("route", services.String(), fmt.Sprintf("dev %s src %s", p.Network.Link, p.Network.Addresses[i]), "")
	}
	for _, pods := range p.Network.PodCIDR {
		if p.Network.Flannel {
			add("masquerade", pods.String(), "", "")
		}
	}
	for _, image := range p.Images {
		add("image", image.Name, image.Program, "")
	}
	credentials := regexp.MustCompile(`^(\w+_PROXY=(\w+://)?).*@`)
	for _, process := range p.Processes {
		var lines []string
		for _, variable := range process.Env {
			lines = append(lines, credentials.ReplaceAllString(variable, "${1}***@"))
		}
		add("process", process.Name, strings.TrimSuffix(process.Path+", as "+strings.TrimSpace(process.User+" "+process.Label), ", as "), strings.Join(append(lines, process.Args...), "\n")+"\n")
	}
	for _, pod := range p.StaticPods {
		manifest, err := yaml.Marshal(pod.Pod)
		if err != nil {
			return nil, err
		}
		add("static-pod", pod.Pod.Name, pod.Path, string(manifest))
	}
	for _, key := range slices.Sorted(maps.Keys(p.NodeLabels)) {
		add("node-label", key, p.NodeLabels[key], "")
	}
	for _, taint := range p.NodeTaints {
		add("node-taint", taint.ToString(), "", "")
	}
	for _, stack := range p.Stacks {
		if stack.Disabled {
			add("stack", stack.Name, "disabled", "")
			continue
		} else if stack.Err != nil {
			add("stack", stack.Name, stack.Err.Error(), "")
		}
		files := map[string]string{}
		for _, object := range stack.Objects {
			text, err := yaml.Marshal(object.Object)
			if err != nil {
				return nil, err
			} else if files[object.File] != "" {
				files[object.File] += "---\n"
			}
			files[object.File] += string(text)
		}
		for _, file := range slices.Sorted(maps.Keys(files)) {
			add("stack", stack.Name+"/"+file, "", files[file])
		}
	}
	return items, nil
}

func describe(id pki.Identity) string {
	text := id.CommonName
	if len(id.Groups) > 0 {
		// Hide the key's id: before the first boot the node's key is a placeholder, which differs in each plan.
		text += " in " + regexp.MustCompile(clusterinfo.IdentityGroup(`\w+`)).ReplaceAllString(strings.Join(id.Groups, " "), clusterinfo.IdentityGroup("KEY"))
	}
	if len(id.Hosts) > 0 {
		text += " serving " + strings.Join(id.Hosts, " ")
	}
	return text + ", signed by " + id.Authority
}
