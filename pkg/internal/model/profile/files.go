package profile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit/policy"
	"sigs.k8s.io/yaml"
)

// EncryptionFlag is never passed to the API server as a profile gives it. The providers that it names are merged with the engine's key.
const EncryptionFlag = "--encryption-provider-config"

// Render returns the content of a file. It fails if the content is not valid for the file's kind.
func Render(file File, context Context) ([]byte, error) {
	content, err := file.Render(context)
	switch {
	case err != nil:
	case len(content) > maxFileSize:
		err = fmt.Errorf("it has more than %d bytes", maxFileSize)
	case file.Kind != Plain && file.Kind != Encryption && bytes.HasPrefix(bytes.TrimSpace(content), []byte("{")) && !json.Valid(content):
		err = errors.New("it starts with '{', so the API server reads it as JSON, which it is not")
	case file.Kind == AuditPolicy:
		if err = decode(content, auditv1.SchemeGroupVersion.String(), "Policy", new(auditv1.Policy)); err == nil {
			_, err = policy.LoadPolicyFromBytes(content)
		}
	case file.Kind == Admission:
		err = decode(content, apiserverv1.SchemeGroupVersion.String(), "AdmissionConfiguration", new(apiserverv1.AdmissionConfiguration))
	case file.Kind == Authentication:
		err = decode(content, apiserverv1.SchemeGroupVersion.String(), "AuthenticationConfiguration", new(apiserverv1.AuthenticationConfiguration))
	case file.Kind == Encryption:
		_, err = parseProviders(content)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	return content, nil
}

func decode(content []byte, apiVersion, kind string, into any) error {
	var have metav1.TypeMeta
	if err := yaml.Unmarshal(content, &have); err != nil {
		return err
	} else if have.APIVersion != apiVersion || have.Kind != kind {
		return fmt.Errorf("it must have apiVersion %s and kind %s", apiVersion, kind)
	}
	return yaml.UnmarshalStrict(content, into)
}

// parseProviders never quotes the content, which may hold keys.
func parseProviders(content []byte) ([]apiserverv1.ProviderConfiguration, error) {
	var config apiserverv1.EncryptionConfiguration
	if decode(content, apiserverv1.SchemeGroupVersion.String(), "EncryptionConfiguration", &config) != nil {
		return nil, fmt.Errorf("it is not an EncryptionConfiguration of %s", apiserverv1.SchemeGroupVersion)
	}
	if len(config.Resources) != 1 || !slices.Equal(config.Resources[0].Resources, []string{"secrets"}) {
		return nil, errors.New(`it must have one entry, for the resources ["secrets"]`)
	}
	complete, internal := config.DeepCopy(), new(apiserver.EncryptionConfiguration)
	apiserverv1.SetObjectDefaults_EncryptionConfiguration(complete)
	if err := apiserverv1.Convert_v1_EncryptionConfiguration_To_apiserver_EncryptionConfiguration(complete, internal, nil); err != nil {
		return nil, err
	}
	if faults := validation.ValidateEncryptionConfiguration(internal, true); len(faults) > 0 {
		return nil, fmt.Errorf("%s: %s: %s", faults[0].Field, faults[0].Type, faults[0].Detail)
	}
	if slices.ContainsFunc(config.Resources[0].Providers, func(p apiserverv1.ProviderConfiguration) bool { return p.KMS != nil && p.KMS.APIVersion != "v2" }) {
		return nil, errors.New("a kms provider must have apiVersion v2")
	}
	// No Secret was ever stored in the clear, so none has to be read that way.
	providers := slices.DeleteFunc(config.Resources[0].Providers, func(p apiserverv1.ProviderConfiguration) bool { return p.Identity != nil })
	if len(providers) == 0 {
		return nil, errors.New("it has no provider that encrypts")
	}
	return providers, nil
}

func encryptionSources(p Profile) (sources []Flag) {
	for _, file := range p.ConfigFiles {
		if file.Kind == Encryption {
			sources = append(sources, Flag{EncryptionFlag, file.Name, FromFile})
		}
	}
	for _, flag := range p.APIServerFlags {
		if flag.Name == EncryptionFlag && flag.From == FromSecret {
			sources = append(sources, flag)
		}
	}
	return sources
}

// Providers returns the profile's own encryption providers. It returns none while secrets lacks the secret that holds them.
func Providers(p Profile, context Context, secrets map[string][]byte) ([]apiserverv1.ProviderConfiguration, error) {
	for _, source := range encryptionSources(p) {
		content := secrets[InUse(p, source.Value, secrets)]
		for _, file := range p.ConfigFiles {
			if file.Name == source.Value {
				var err error
				if content, err = file.Render(context); err != nil {
					return nil, err
				}
			}
		}
		if content != nil {
			return parseProviders(content)
		}
	}
	return nil, nil
}
