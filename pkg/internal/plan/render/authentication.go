package render

import (
	"cmp"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"sigs.k8s.io/yaml"

	"keelson.dev/keelson/pkg/internal/model/override"
	"keelson.dev/keelson/pkg/internal/model/profile"
)

// This file configures the API server from the config keys auditPolicy and oidc.

const authenticationFlag = "--authentication-config"

func (in Input) authenticationPath() string {
	return filepath.Join(in.authorizationDir(), "authentication.yaml")
}

// accessArgs returns the arguments that auditPolicy and oidc stand for, followed by the user's own arguments. It also returns the
// generated files that those arguments name.
func (in Input) accessArgs() (args, files []string) {
	defaults := flags{}
	if in.Config.AuditPolicy != "" {
		defaults = flags{"audit-log-path": "/var/log/kubernetes/audit/audit.log", "audit-log-maxage": "30", "audit-log-maxbackup": "10", "audit-log-maxsize": "100"}
		for _, flag := range in.Profile().APIServerFlags {
			delete(defaults, strings.TrimPrefix(flag.Name, "--"))
		}
		defaults["audit-policy-file"] = in.Config.AuditPolicy
	}
	if in.Config.OIDC.IssuerURL != "" {
		defaults[authenticationFlag[2:]], files = in.authenticationPath(), []string{in.authenticationPath()}
	}
	return defaults.with(in.Config.APIServer.ExtraArgs), files
}

// authentication renders the authentication config with the OIDC provider. If the profile has such a file, the provider is added to
// its content, because the API server accepts only one file.
func (in Input) authentication() (File, error) {
	config := apiserverv1.AuthenticationConfiguration{
		TypeMeta: metav1.TypeMeta{APIVersion: apiserverv1.SchemeGroupVersion.String(), Kind: "AuthenticationConfiguration"},
	}
	for _, flag := range in.Profile().APIServerFlags {
		if !override.Displaces(flag.Name, authenticationFlag) {
			continue
		}
		files := in.Profile().ConfigFiles
		i := slices.IndexFunc(files, func(f profile.File) bool { return f.Name == flag.Value && flag.From == profile.FromFile })
		if i < 0 || flag.Name != authenticationFlag {
			return File{}, errors.New("oidc cannot be added to the profile's " + flag.Name + "; take oidc out, or choose another profile")
		}
		content, err := profile.Render(files[i], in.ProfileContext())
		if err := errors.Join(err, yaml.Unmarshal(content, &config)); err != nil {
			return File{}, err
		}
	}
	given := in.Config.OIDC
	prefix := cmp.Or(given.Prefix, "oidc:")
	if prefix == "-" {
		prefix = ""
	}
	provider := apiserverv1.JWTAuthenticator{
		Issuer:        apiserverv1.Issuer{URL: given.IssuerURL, Audiences: []string{given.ClientID}, CertificateAuthority: string(in.OIDCCA)},
		ClaimMappings: apiserverv1.ClaimMappings{Username: apiserverv1.PrefixedClaimOrExpression{Claim: cmp.Or(given.UsernameClaim, "sub"), Prefix: &prefix}},
	}
	if given.GroupsClaim != "" {
		provider.ClaimMappings.Groups = apiserverv1.PrefixedClaimOrExpression{Claim: given.GroupsClaim, Prefix: &prefix}
	}
	config.JWT = append(config.JWT, provider)
	content, err := yaml.Marshal(config)
	return File{Path: in.authenticationPath(), Mode: 0o600, Content: content}, err
}
