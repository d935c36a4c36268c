package config

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/distribution/reference"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/token"
)

const (
	kubernetesDir = "/etc/kubernetes"
	digits        = "0123456789"
	letters       = "abcdefghijklmnopqrstuvwxyz"
)

// check validates a single value and returns its canonical form. Its error continues a sentence that began with the key and the value.
type check func(text string) (string, error)

func checkText(text string) error {
	switch {
	case strings.ContainsRune(text, utf8.RuneError):
		return errors.New("is not valid UTF-8; write it in that encoding")
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("contains a line break, tab or other control character; remove it")
	}
	return nil
}

func checkAbsolute(text string) (string, error) {
	switch {
	case strings.HasPrefix(text, "~"), strings.HasPrefix(text, "$"):
		return "", errors.New(`is not an absolute path; "~" and variables are not expanded, so write it out from "/"`)
	case !path.IsAbs(text):
		return "", errors.New(`is not an absolute path; start it with "/"`)
	}
	return path.Clean(text), nil
}

func checkFilePath(text string) (string, error) {
	file, err := checkAbsolute(text)
	if err == nil && (file == "/" || strings.HasSuffix(text, "/")) {
		return "", errors.New("names a directory; add the file's name")
	}
	return file, err
}

// checkDataDir is strict because Keelson fills and deletes the whole directory.
func checkDataDir(text string) (string, error) {
	dir, err := checkAbsolute(text)
	if err != nil {
		return "", err
	}
	if strings.ContainsAny(dir, ":,") {
		return "", errors.New("contains ':' or ',', which mount options and PATH cannot hold; choose a path without them")
	}
	system := strings.Fields(`/ /bin /boot /etc /etc/keelson /home /lib /lib32 /lib64 /media /mnt /opt /root /run /sbin
		/srv /tmp /usr /usr/bin /usr/lib /usr/lib64 /usr/local /usr/local/bin /usr/local/lib /usr/local/sbin /usr/sbin
		/usr/share /var /var/cache /var/lib /var/local /var/log /var/opt /var/run /var/spool /var/tmp`)
	if slices.Contains(system, dir) {
		return "", errors.New("is a system directory; give Keelson one of its own, such as /var/lib/keelson")
	}
	for _, tree := range []string{"/proc", "/sys", "/dev", kubernetesDir, "/var/lib/kubelet", "/run/keelson", "/var/run/keelson"} {
		if within(dir, tree) {
			return "", fmt.Errorf("is within %s, which has another use; choose a directory such as /var/lib/keelson", tree)
		}
	}
	return dir, nil
}

// within reports whether name is dir or lies under it. Both are clean.
func within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, dir+"/")
}

func isDNSName(text string) bool {
	return len(validation.IsDNS1123Subdomain(text)) == 0 &&
		!slices.ContainsFunc(strings.Split(text, "."), func(label string) bool {
			return len(label) > validation.DNS1123LabelMaxLength
		})
}

func checkDomain(text string) (string, error) {
	if isDNSName(text) {
		return text, nil
	}
	if fixed := strings.Trim(strings.ToLower(text), ". "); isDNSName(fixed) {
		return "", fmt.Errorf("is not a valid name; write %q", fixed)
	}
	return "", errors.New("is not a valid name; use lower-case letters, digits, '-' and '.', with a letter or digit at each end")
}

func checkNodeName(text string) (string, error) {
	if len(text) > validation.LabelValueMaxLength {
		return "", fmt.Errorf("is too long for the Node's hostname label; use at most %d characters", validation.LabelValueMaxLength)
	}
	return checkDomain(text)
}

func checkSAN(text string) (string, error) {
	if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" {
		return addr.String(), nil
	}
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	// A name that ends in a number is a mistyped address.
	numeric := only(name[strings.LastIndex(name, ".")+1:], digits)
	switch {
	case isDNSName(strings.TrimPrefix(name, "*.")) && !numeric:
		return name, nil
	case strings.ContainsAny(text, ", "):
		return "", errors.New("is not one name; give each name an item of its own")
	}
	return "", errors.New("is not a DNS name or an IP address; write one such as api.example.com or 192.168.1.10, with no scheme or port")
}

func checkOneOf(noun string, names []string) check {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	return func(text string) (string, error) {
		if slices.Contains(names, text) {
			return text, nil
		}
		for _, name := range names {
			if _, near := distance(text, name); near {
				return "", fmt.Errorf("is not a %s; did you mean %q?", noun, name)
			}
		}
		return "", fmt.Errorf("is not a %s; choose from: %s", noun, strings.Join(names, ", "))
	}
}

// checkBool also accepts the spellings of older YAML readers.
func checkBool(text string) (string, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return "true", nil
	case "false", "no", "off", "0":
		return "false", nil
	}
	return "", errors.New("is neither true nor false; write one of them")
}

func checkToken(text string) (string, error) {
	_, err := token.Parse(text)
	return text, err
}

func checkImage(text string) (string, error) {
	if _, err := reference.ParseNormalizedNamed(text); err != nil {
		return "", errors.New("is not an image's name; write one such as registry.example.com/kube-vip:v1")
	}
	return text, nil
}

func checkMode(text string) (string, error) {
	if new(v1.FileMode).UnmarshalText([]byte(text)) != nil {
		return "", errors.New("is not a file mode; write octal digits up to 0777, such as 0640")
	}
	return text, nil
}

func checkGroup(text string) (string, error) {
	if only(text, digits) {
		// To chown, the largest id means "leave as it is".
		if id, err := strconv.ParseUint(text, 10, 32); err != nil || id == math.MaxUint32 {
			return "", errors.New("is too large for a group id; write the group's name or number")
		}
	}
	if strings.ContainsAny(text, ":,/") || strings.HasPrefix(text, "-") || strings.TrimSpace(text) != text {
		return "", errors.New("is not a group; write one group's name or number")
	}
	return text, nil
}

func checkLabel(name, value string) error {
	const rule = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
	if len(validation.IsQualifiedName(name)) > 0 {
		return errors.New(`is not a label name; after an optional prefix such as "example.com/", use ` + rule)
	}
	if len(validation.IsValidLabelValue(value)) > 0 {
		return fmt.Errorf("cannot have the value %s; use %s", quote(value), rule)
	}
	return nil
}

func checkArgument(text string) (string, error) {
	rest, dashed := strings.CutPrefix(text, "--")
	name, value, valued := strings.Cut(rest, "=")
	// The components read '_' in a flag's name as '-', so both spellings must replace the same default.
	name = strings.ReplaceAll(name, "_", "-")
	if !only(name, letters+digits+"-.") || name[0] == '-' || (!dashed && !valued) {
		return "", errors.New("is not an argument; write --name=value, name=value or --name, with the name in lower case")
	}
	if !valued {
		return "--" + name, nil
	}
	return "--" + name + "=" + value, nil
}

// looksLikeSeveralArguments also catches a list item that is indented too far, which YAML joins to the one above.
func looksLikeSeveralArguments(text string) bool {
	return strings.Contains(text, " --") || strings.Contains(text, " - ")
}

// only reports whether text is made of one or more characters of the set.
func only(text, set string) bool {
	return text != "" && strings.Trim(text, set) == ""
}
