package backup

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/pki"
)

func TestTheEndpointsCertificateIsChecked(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<ListBucketResult/>") }))
	defer server.Close()
	keys, ca := filepath.Join(t.TempDir(), "keys"), filepath.Join(t.TempDir(), "ca")
	if err := errors.Join(os.WriteFile(keys, []byte("aws_access_key_id=a\naws_secret_access_key=b\n"), 0o600), os.WriteFile(ca, pki.PEM(server.Certificate()), 0o600)); err != nil {
		t.Fatal(err)
	}
	for name, test := range map[string]struct {
		s3    v1.S3
		works bool
	}{
		"by default":        {v1.S3{}, false},
		"when told to":      {v1.S3{InsecureSkipVerify: new(false)}, false},
		"with its CA":       {v1.S3{CAFile: ca}, true},
		"when told to skip": {v1.S3{InsecureSkipVerify: new(true)}, true},
	} {
		test.s3.Endpoint, test.s3.Bucket, test.s3.Region, test.s3.CredentialsFile = server.Listener.Addr().String(), "backups", "here", keys
		b, err := openBucket(test.s3)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := b.list(t.Context()); (err == nil) != test.works {
			t.Errorf("%s: %v", name, err)
		}
	}
}
