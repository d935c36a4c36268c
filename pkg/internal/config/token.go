package config

import (
	"cmp"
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
		return faultAt(at, "the agent token is one that `keelson token create` made, which works without this key; remove it, or choose your own")
	case forAll != nil && *forAll == forAgents:
		return faultAt(at, "the agent token is the same as the token, which lets servers join too; choose another")
	}
	return nil
}

func (l *Loaded) readToken(name, text, path string) (*token.Token, error) {
	refuse := func(format string, args ...any) (*token.Token, error) {
		return nil, &Error{faults: []fault{{l.origins[name+"File"], fmt.Sprintf(format, args...)}}}
	}
	if path != "" {
		content, err := readFile(path)
		if err != nil {
			return refuse("cannot read %sFile %s: %s", name, quote(path), explain(err))
		}
		text = toUTF8(content)
	} else if text == "" {
		return nil, nil
	}
	parsed, err := token.Parse(text)
	if err != nil {
		return refuse("the token in %s %v", quote(path), err)
	}
	return &parsed, nil
}
