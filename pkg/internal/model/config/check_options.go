package config

import (
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/layout"
	"keelson.dev/keelson/pkg/internal/model/override"
)

// This file checks the values that are passed on to a component.

// checkVariable does not quote the value, which may be secret.
func checkVariable(name, _ string) error {
	if !regexp.MustCompile(`^[A-Za-z_]\w*$`).MatchString(name) {
		return errors.New("is not a variable's name; use letters, digits and '_'")
	}
	return nil
}

func checkKubeletSetting(name, value string) error {
	own := strings.Fields("apiVersion kind cgroupDriver containerRuntimeEndpoint healthzPort podLogsDir port registerWithTaints serverTLSBootstrap staticPodPath")
	if slices.Contains(own, name) {
		return errors.New("is the node's to decide; remove it")
	} else if strings.HasPrefix(strings.TrimSpace(value), "{") {
		return errors.New("holds a mapping as text; give each of its keys, with dots between the levels")
	} else if _, err := override.ParseSetting(name, value); err != nil {
		return fmt.Errorf("is refused by the kubelet: %w", err)
	}
	return nil
}

func checkResource(name, value string) error {
	if !regexp.MustCompile(`^(requests|limits)\.(cpu|memory)$`).MatchString(name) {
		return errors.New("is not a resource; give cpu or memory under requests or limits")
	}
	// Match the pattern first: the library is very slow on a large exponent.
	if regexp.MustCompile(`^[\d.]{1,15}[a-zA-Z]{0,2}$`).MatchString(value) {
		if quantity, err := resource.ParseQuantity(value); err == nil && quantity.Sign() > 0 {
			if strings.HasSuffix(name, "memory") && quantity.Value() < 1<<20 {
				return fmt.Errorf("%s is less than a mebibyte; write it with a unit, as in 512Mi", value)
			}
			return nil
		}
	}
	return fmt.Errorf("cannot be %s; write an amount such as 500m or 2 for cpu, and 512Mi for memory", quote(value))
}

// checkMount returns HOST:POD:MODE.
func checkMount(text string) (string, error) {
	parts, mode := strings.Split(text, ":"), "ro"
	if last := parts[len(parts)-1]; last == "ro" || last == "rw" {
		parts, mode = parts[:len(parts)-1], last
	}
	if len(parts) == 1 {
		parts = append(parts, parts[0])
	} else if len(parts) != 2 {
		return "", errors.New("is not a mount; write HOST, or HOST:POD, and :rw after it if it is to be written to")
	}
	for i, part := range parts {
		var err error
		if parts[i], err = checkAbsolute(part); err != nil {
			return "", err
		}
	}
	if parts[1] == "/" {
		return "", errors.New("would hide the pod's root; mount it elsewhere, as in /:/host")
	}
	return parts[0] + ":" + parts[1] + ":" + mode, nil
}

func checkRuntime(name, program string) error {
	if name == "runc" || len(validation.IsDNS1123Label(name)) > 0 {
		return errors.New("is not a free name for a runtime; use lower-case letters, digits and '-', and not runc")
	} else if _, err := checkFilePath(program); err != nil {
		return fmt.Errorf("has a program that %w", err)
	}
	return nil
}

func checkTaint(text string) (string, error) {
	taint, err := clusterinfo.ParseTaint(text)
	return taint.ToString(), err
}

// checkPort checks a port that the user chooses.
func checkPort(text string) (string, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return "", errors.New("is not a port; write a number from 1 to 65535")
	} else if slices.Contains(layout.FixedPorts(), int(port)) {
		return "", errors.New("is the port of another part of the node; choose a free one")
	}
	return strconv.Itoa(int(port)), nil
}

func checkPortRange(text string) (string, error) {
	from, to, _ := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return "", errors.New("is not a range of ports; write one such as 30000-32767")
	}
	return fmt.Sprintf("%d-%d", first, last), nil
}

func checkProxy(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	if u, err := url.Parse(text); err != nil || !isRegistryHost(u.Host) || !slices.Contains([]string{"http", "https", "socks5", "socks5h"}, u.Scheme) {
		return "", errors.New("is not a proxy's address; write one such as http://proxy.example.com:3128, with a password percent-encoded")
	}
	return text, nil
}

func checkNoProxy(text string) (string, error) {
	if strings.ContainsAny(text, ", ") || strings.Contains(text, "://") {
		return "", errors.New("is not one host, domain or range; give each an item of its own, with no scheme")
	}
	return text, nil
}

func checkBindAddress(text string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.IsUnspecified() {
		return addr.String(), nil
	}
	return checkAddress(text)
}

func checkSocket(text string) (string, error) {
	return checkFilePath(strings.TrimPrefix(text, "unix://"))
}

func checkIssuer(text string) (string, error) {
	if u, err := url.Parse(text); err != nil || u.Scheme != "https" || u.Host == "" || u.User != nil || strings.ContainsAny(text, "?# ") {
		return "", errors.New("is not an issuer's address; write it as its tokens do, such as https://id.example.com/realms/main")
	}
	return text, nil
}

func checkWord(text string) (string, error) {
	if strings.Contains(text, " ") {
		return "", errors.New("has a space; write one word")
	}
	return text, nil
}
