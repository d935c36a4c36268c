package dashboard

import (
	"encoding/base64"
	"maps"
	"net/http"
	"slices"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// This file shows an object's YAML, and reveals the values that are hidden in a Secret's YAML.

const hidden = "(hidden)"

func (v *visit) yamlPage() error {
	h, object, err := v.openObject(v.r.PathValue("kind"), "YAML")
	if err != nil {
		return err
	}
	object.SetManagedFields(nil)
	secret := h.Kind.ID() == "secrets"
	if secret {
		hideValues(object)
	}
	content, err := yaml.Marshal(object.Object)
	if err != nil {
		return err
	}
	return v.render("yaml", h.page("", struct {
		heading
		Text   string
		Secret bool
	}{h, string(content), secret}))
}

// hideValues hides a Secret's data. It also hides the annotations' values, because kubectl and other tools keep a copy of what they
// applied there.
func hideValues(secret *unstructured.Unstructured) {
	for _, field := range [][]string{{"data"}, {"metadata", "annotations"}} {
		found, _, _ := unstructured.NestedFieldNoCopy(secret.Object, field...)
		values, _ := found.(map[string]any)
		for key := range values {
			values[key] = hidden
		}
	}
}

type secretKey struct {
	Name string
	Size int
}

func keysOf(secret *unstructured.Unstructured) (keys []secretKey) {
	values, _, _ := unstructured.NestedStringMap(secret.Object, "data")
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value, _ := base64.StdEncoding.DecodeString(values[name]) // the API has encoded it
		keys = append(keys, secretKey{name, len(value)})
	}
	return keys
}

func (v *visit) reveal() error {
	form, err := v.form()
	if err != nil {
		return err
	}
	secret, err := v.api.CoreV1().Secrets(v.r.PathValue("namespace")).Get(v.ctx, v.r.PathValue("name"), metav1.GetOptions{})
	if err != nil {
		return err
	}
	value, found := secret.Data[form.Get("key")]
	if !found {
		return refusal{http.StatusNotFound, "The Secret has no such key.", ""}
	} else if err := v.record("secret", secret.Namespace+"/"+secret.Name+" "+form.Get("key")); err != nil {
		return err
	}
	if !utf8.Valid(value) {
		value = base64.StdEncoding.AppendEncode([]byte("It is no text. In base64:\n"), value)
	}
	v.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = v.w.Write(value) // fails only if the browser has left
	return nil
}
