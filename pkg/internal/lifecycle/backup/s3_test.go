package backup

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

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

func TestAnInstancesRoleListsPastAnObjectOfAnotherCluster(t *testing.T) {
	readable := ""
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/role":
			fmt.Fprint(w, `{"AccessKeyId": "of-the-role", "SecretAccessKey": "s", "Expiration": "2999-01-01T00:00:00Z"}`)
		case !strings.Contains(r.Header.Get("Authorization"), "of-the-role"):
			t.Errorf("%s is not signed with the role's key", r.URL)
		case r.URL.Path == "/backups/":
			fmt.Fprintf(w, "<ListBucketResult><Contents><Key>a%[1]s</Key><Size>9</Size></Contents><Contents><Key>b%[1]s</Key><Size>9</Size></Contents></ListBucketResult>", extension)
		case r.URL.Path == "/backups/b"+extension && readable != "":
			http.ServeContent(w, r, "", time.Now(), strings.NewReader(readable))
		default:
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, "<Error><Code>AccessDenied</Code></Error>")
		}
	}))
	defer server.Close()
	// With this variable the library asks the test's server, and no cloud's.
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", server.URL+"/role")
	b, err := openBucket(v1.S3{Endpoint: server.URL, Bucket: "backups", Region: "here", BucketLookup: "path"})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := b.list(t.Context()); err == nil || !strings.Contains(err.Error(), "read s3://backups/") {
		t.Errorf("with no right to read anything: %v", err)
	}
	readable = "something"
	if _, err := b.list(t.Context()); err != nil {
		t.Errorf("with one object that it may not read: %v", err)
	}
}
