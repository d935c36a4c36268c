package backup

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

type accessKeys struct{ id, secret, session string }

// parseCredentials reads an AWS credentials file, or a file of AWS environment variables. If there are several profiles, it uses the
// default profile. Errors never quote the file, because it holds secrets.
func parseCredentials(path, text string) (accessKeys, error) {
	profiles, profile := map[string]*accessKeys{}, "default"
	for i, line := range strings.Split(text, "\n") {
		fail := func(message string) (accessKeys, error) {
			return accessKeys{}, fmt.Errorf("%s:%d: %s", path, i+1, message)
		}
		line = strings.TrimSpace(regexp.MustCompile(`(^|\s)[#;].*`).ReplaceAllString(line, ""))
		name, value, assigns := strings.Cut(line, "=")
		switch {
		case line == "":
			continue
		case line[0] == '[' && strings.HasSuffix(line, "]"):
			profile = strings.TrimSpace(line[1 : len(line)-1])
			continue
		case !assigns:
			return fail("the line has no '='; write aws_access_key_id = ... and aws_secret_access_key = ...")
		}
		keys := cmp.Or(profiles[profile], new(accessKeys))
		name = strings.ToLower(strings.TrimSpace(strings.TrimPrefix(name, "export ")))
		field := map[string]*string{"aws_access_key_id": &keys.id, "aws_secret_access_key": &keys.secret, "aws_session_token": &keys.session}[name]
		if value = strings.TrimSpace(value); len(value) >= 2 && value[0] == value[len(value)-1] && strings.ContainsAny(value[:1], `"'`) {
			value = value[1 : len(value)-1]
		}
		switch {
		case field == nil: // such as region
		case *field != "" && *field != value:
			return fail(name + " is given twice; keep one")
		case strings.ContainsFunc(value, func(c rune) bool { return c <= ' ' || c > '~' }):
			return fail(name + " has a space, or a character that no key has; copy it again")
		default:
			*field, profiles[profile] = value, keys
		}
	}
	keys := profiles["default"]
	if all := slices.Collect(maps.Values(profiles)); len(all) == 1 {
		keys = all[0]
	}
	if keys == nil || keys.id == "" || keys.secret == "" {
		return accessKeys{}, errors.New(path + " lacks aws_access_key_id or aws_secret_access_key; give each a line as NAME = VALUE, under [default] if it has several profiles")
	}
	return *keys, nil
}
