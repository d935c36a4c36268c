package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
)

// This file checks addresses, ranges and links.

func checkAddress(text string) (string, error) {
	addr, err := netip.ParseAddr(text)
	switch {
	case err != nil:
		return "", errors.New("is not an IP address; write one address, such as 192.168.1.10")
	case addr.IsLoopback():
		return "", errors.New("is a loopback address, which Pods and other nodes cannot reach; use an address of a network interface")
	case !clusterinfo.Usable(addr):
		return "", errors.New("is not a routable unicast address; use an address of a network interface")
	}
	return addr.String(), nil
}

// oneOfEachFamily lets a value be given for IPv4, for IPv6, or for both with a comma between them.
func oneOfEachFamily(each check) check {
	return func(text string) (string, error) {
		parts := strings.Split(text, ",")
		for i, part := range parts {
			var err error
			if parts[i], err = each(strings.TrimSpace(part)); err != nil {
				return "", err
			}
		}
		if len(parts) > 2 || len(parts) == 2 && strings.Contains(parts[0], ":") == strings.Contains(parts[1], ":") {
			return "", errors.New("has two of one family; give at most one for IPv4 and one for IPv6")
		}
		return strings.Join(parts, ","), nil
	}
}

// sizes are the shortest and the longest prefix that a range may have.
type sizes struct{ min, max int }

func checkRanges(v4, v6 sizes) check {
	return oneOfEachFamily(func(text string) (string, error) {
		prefix, err := netip.ParsePrefix(text)
		allowed := v6
		if prefix.Addr().Is4() {
			allowed = v4
		}
		switch {
		case err != nil:
			return "", errors.New("is not an address range; write one such as 10.50.0.0/16 or fd00:50::/56")
		case prefix.Bits() < allowed.min || prefix.Bits() > allowed.max:
			return "", fmt.Errorf("has the wrong size; use from /%d to /%d for %s", allowed.min, allowed.max, clusterinfo.FamilyOf(prefix.Addr()))
		case prefix != prefix.Masked():
			return "", fmt.Errorf("has host bits set; write %q", prefix.Masked())
		case !clusterinfo.Usable(prefix.Addr()):
			return "", errors.New("is not a routable unicast range; use a private one, such as 10.50.0.0/16")
		}
		return prefix.String(), nil
	})
}

func checkNetwork(text string) (string, error) {
	prefix, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return "", errors.New("is not a network; write a range such as 192.168.1.0/24, or one address")
	case prefix != prefix.Masked():
		return "", fmt.Errorf("has host bits set; write %q for the network, or %q for one host", prefix.Masked(), prefix.Addr())
	}
	return prefix.String(), nil
}

func checkSpan(text string) (string, error) {
	if _, err := clusterinfo.ParseSpan(text); err != nil {
		return "", fmt.Errorf("%w; write 192.168.1.200, 192.168.1.200-192.168.1.220 or 192.168.1.208/28", err)
	}
	return strings.Join(strings.Fields(text), ""), nil
}

func checkLink(text string) (string, error) {
	const maxLength = 15 // the kernel's
	if len(text) > maxLength || !only(strings.ToLower(text), letters+digits+"._-") {
		return "", errors.New("is not the name of a link; write one that `ip link` lists, such as eth0")
	}
	return text, nil
}

func checkServer(text string) (string, error) {
	form := fmt.Sprintf("write https://HOST:%d, with an IPv6 address in brackets", layout.NodeAPIPort)
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	parsed, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || (&url.URL{Scheme: "https", Host: parsed.Host}).String() != parsed.String() {
		return "", errors.New("is not a server's address; " + form)
	}
	host, err := checkSAN(parsed.Hostname())
	port, portErr := strconv.ParseUint(cmp.Or(parsed.Port(), strconv.Itoa(layout.NodeAPIPort)), 10, 16)
	switch {
	case err != nil || portErr != nil || port == 0 || strings.HasPrefix(host, "*"):
		return "", errors.New("is not a server's address; " + form)
	case port == layout.APIPort:
		return "", errors.New("has the port of the Kubernetes API, which nodes do not join by; " + form)
	}
	return "https://" + net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}
