package config

import (
	"fmt"

	"keelson.dev/keelson/pkg/internal/token"
)

// Token returns the value of token or of the file tokenFile, or nil if neither is set. The file is read
// only when it is needed, so that it can be deleted once a node has joined.
func (l *Loaded) Token() (*token.Token, error) {
	return l.readToken("token", l.Spec.Token, l.Spec.TokenFile)
}

// AgentToken is Token for the keys agentToken and agentTokenFile.
func (l *Loaded) AgentToken() (*token.Token, error) {
	return l.readToken("agentToken", l.Spec.AgentToken, l.Spec.AgentTokenFile)
}

func (l *Loaded) readToken(name, text, path string) (*token.Token, error) {
	refuse := func(format string, args ...any) (*token.Token, error) {
		return nil, &Error{faults: []fault{{l.origins[name+"File"], fmt.Sprintf(format, args...)}}}
	}
	if path != "" {
		content, err := readFile(path)
		if err != nil {
			return refuse("%sFile %s: %v", name, quote(path), err)
		}
		text = toUTF8(content)
	} else if text == "" {
		return nil, nil
	}
	parsed, err := token.Parse(text)
	if err != nil {
		return refuse("the token in %s %v", path, err)
	}
	return &parsed, nil
}
