package fleet

import (
	"context"
	"maps"
	"slices"
	"strings"
)

const hostsBegin, hostsEnd = "# BEGIN keelson fleet", "# END keelson fleet"

func (f *Fleet) findPackages(ctx context.Context, h *host) error {
	wanted := append([]string{"missing", "nft=nftables", "mount=mount"}, h.Packages...)
	if f.spec.Binary.URL != "" || slices.ContainsFunc(h.uploads, func(u *upload) bool { return u.URL != "" }) {
		wanted = append(wanted, "curl=curl")
	}
	text, err := h.query(wanted...).text(ctx)
	if h.packages = strings.Fields(text); err == nil && len(h.packages) > 0 && f.spec.Offline {
		return faultf("install them yourself, or remove `offline: true`", "it lacks these packages: %s", strings.Join(h.packages, ", "))
	}
	return err
}

func (f *Fleet) prepare(ctx context.Context) error {
	return f.each(f.where(hasWork), func(h *host) error {
		// /etc/hosts comes first, since it may name a package mirror.
		if err := f.writeHosts(ctx, h, f.hostsBlock(h)); err != nil || len(h.packages) == 0 {
			return err
		}
		return f.task(h, "install "+strings.Join(h.packages, ", ")).change(func(*task) error {
			return f.mutate(h, append([]string{"packages"}, h.packages...)...).withEnv(h.proxies()).run(ctx)
		})
	})
}

// proxies returns the node's proxy settings as environment variables, for the host's other downloads.
func (h *host) proxies() map[string]string {
	proxy, env := h.Config.Spec().Proxy, map[string]string{}
	for name, value := range map[string]string{"http_proxy": proxy.HTTP, "https_proxy": proxy.HTTPS, "no_proxy": strings.Join(proxy.NoProxy, ",")} {
		if value != "" {
			env[name], env[strings.ToUpper(name)] = value, value
		}
	}
	return env
}

// hostsBlock returns the fleet's lines for a host's /etc/hosts. It keeps the existing lines of hosts that do not answer.
func (f *Fleet) hostsBlock(h *host) (block string) {
	for _, name := range slices.Sorted(maps.Keys(f.spec.EtcHosts.Entries)) {
		block += f.spec.EtcHosts.Entries[name] + " " + name + "\n"
	}
	for _, other := range f.hosts {
		switch mark := " # " + other.label + "\n"; {
		case !f.spec.EtcHosts.Nodes || other.Reset:
		case other.conn != nil:
			block += other.address + " " + other.name + mark
		default:
			for line := range strings.Lines(h.facts["hosts"]) {
				if strings.HasSuffix(line, mark) {
					block += line
				}
			}
		}
	}
	return block
}

// withBlock returns /etc/hosts with block in place of the fleet's earlier block. A begin marker without an end marker removes no lines.
func withBlock(hosts, block string) string {
	if block != "" {
		block = hostsBegin + "\n" + block + hostsEnd + "\n"
	}
	before, after, ends := strings.Cut(endLine(hosts), hostsEnd+"\n")
	if i := strings.LastIndex(before, hostsBegin+"\n"); ends && i >= 0 {
		return before[:i] + block + after
	}
	return before + after + block
}

// endLine restores a file's final newline, which the shell drops.
func endLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

func (f *Fleet) writeHosts(ctx context.Context, h *host, block string) error {
	has := endLine(h.facts["hosts"])
	if withBlock(has, block) == has {
		return nil
	}
	t := f.task(h, "write /etc/hosts")
	t.Diff = diff(has, withBlock(has, block))
	return t.change(func(*task) error {
		// A hook may have changed /etc/hosts since the facts were gathered.
		has, err := h.query("content", "/etc/hosts").text(ctx)
		if err != nil {
			return err
		}
		return f.mutate(h, "put_hosts").withContent([]byte(withBlock(has, block))).run(ctx)
	})
}
