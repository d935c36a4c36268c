package config

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/token"
	"keelson.dev/keelson/pkg/internal/platform/textfile"
)

// Token returns the value of token or of the file tokenFile, or nil if neither is set. The file is read
// only when it is needed, so that it can be deleted once a node has joined.
func (l *Loaded) Token() (*token.Token, error) {
	return l.readToken("token", l.Spec.Token, l.Spec.TokenFile)
}

// AgentToken is like Token, for the keys agentToken and agentTokenFile.
func (l *Loaded) AgentToken() (*token.Token, error) {
	forAgents, err := l.readToken("agentToken", l.Spec.AgentToken, l.Spec.AgentTokenFile)
	if forAgents == nil {
		return nil, err
	}
	forAll, _ := l.Token() // its faults are its own
	if wrong := l.checkAgentToken(*forAgents, forAll); wrong != nil {
		return nil, &Error{faults: []fault{*wrong}}
	}
	return forAgents, nil
}

func (l *Loaded) checkAgentToken(forAgents token.Token, forAll *token.Token) *fault {
	at := cmp.Or(l.origins["agentToken"], l.origins["agentTokenFile"])
	switch {
	case !forAgents.Chosen():
		return at.Faultf("the agent token is one that `keelson token create` made, which works without this key; remove it, or choose your own")
	case forAll != nil && *forAll == forAgents:
		return at.Faultf("the agent token is the same as the token, which lets servers join too; choose another")
	}
	return nil
}

func (l *Loaded) readToken(name, text, path string) (*token.Token, error) {
	refuse := func(format string, args ...any) (*token.Token, error) {
		return nil, &Error{faults: []fault{*l.origins[name+"File"].Faultf(format, args...)}}
	}
	if path != "" {
		content, err := readFile(path)
		if errors.Is(err, fs.ErrNotExist) && name == "token" {
			return refuse("cannot read tokenFile %s: %s. To join a cluster, put a token from `keelson token create` there", quote(path), explain(err))
		} else if err != nil {
			return refuse("cannot read %sFile %s: %s", name, quote(path), explain(err))
		}
		text = textfile.Decode(content)
	} else if text == "" {
		return nil, nil
	}
	parsed, err := token.Parse(text)
	if err != nil {
		return refuse("the token in %s %v", quote(path), err)
	}
	return &parsed, nil
}

// CredentialFiles lists the secret files that the config names, and the config files that hold a secret.
func (l *Loaded) CredentialFiles() []string {
	s := l.Spec
	paths := []string{s.TokenFile, s.AgentTokenFile, s.Snapshots.S3.CredentialsFile, s.Certificates.CAKeyFile, s.Dashboard.KeyFile, s.CloudProvider.Config}
	for name, secret := range map[string]bool{
		"token": s.Token != "", "agentToken": s.AgentToken != "", "proxy.http": strings.Contains(s.Proxy.HTTP, "@"), "proxy.https": strings.Contains(s.Proxy.HTTPS, "@"),
	} {
		if at := l.origins[name]; secret && at.Line > 0 {
			paths = append(paths, at.Source)
		}
	}
	for _, access := range l.Registries.Hosts {
		if paths = append(paths, access.KeyFile); access.Secret != "" {
			paths = append(paths, l.registriesPath)
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}
