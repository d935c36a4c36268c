package backup

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"k8s.io/client-go/util/cert"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/host/facts"
	"keelson.dev/keelson/pkg/internal/model/clusterinfo"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// bucket is a folder in an S3 bucket.
type bucket struct {
	client       *minio.Client
	name, prefix string
}

// credentialsFor returns the keys in the credentials file or, without one, those of the instance's role.
func credentialsFor(s3 v1.S3) (*credentials.Credentials, error) {
	if s3.CredentialsFile == "" {
		return credentials.New(&instanceRole{}), nil
	}
	text, err := config.ReadText(s3.CredentialsFile)
	if err != nil {
		return nil, err
	}
	keys, err := parseCredentials(s3.CredentialsFile, text)
	return credentials.NewStaticV4(keys.id, keys.secret, keys.session), err
}

// instanceRole says in its error what to do on a host that has no role.
type instanceRole struct{ credentials.IAM }

func (r *instanceRole) RetrieveWithCredContext(c *credentials.CredContext) (credentials.Value, error) {
	value, err := r.IAM.RetrieveWithCredContext(c)
	if err != nil {
		err = fmt.Errorf("this host has no role in a cloud (%w); set snapshots.s3.credentialsFile", err)
	}
	return value, err
}

// lacksIPv4 reports whether the host has addresses, and all are IPv6.
func lacksIPv4() bool {
	network, _ := facts.ReadNetwork()
	return len(network.Addresses) > 0 && !slices.ContainsFunc(network.Addresses, func(a facts.Address) bool { return a.Prefix.Addr().Is4() && clusterinfo.Usable(a.Prefix.Addr()) })
}

func openBucket(s3 v1.S3) (*bucket, error) {
	keys, err := credentialsFor(s3)
	if err != nil {
		return nil, err
	}
	endpoint, plain := strings.CutPrefix(cmp.Or(s3.Endpoint, "s3.amazonaws.com"), "http://")
	transport, err := minio.DefaultTransport(!plain)
	if err != nil {
		return nil, err
	}
	transport.DisableKeepAlives = true // the next use is hours away
	if skip := s3.InsecureSkipVerify; skip != nil && *skip && !plain {
		transport.TLSClientConfig.InsecureSkipVerify = true
	} else if s3.CAFile != "" && !plain {
		text, err := config.ReadText(s3.CAFile)
		if err != nil {
			return nil, err
		}
		if transport.TLSClientConfig.RootCAs, err = cert.NewPoolFromBytes([]byte(text)); err != nil {
			return nil, fmt.Errorf("%s holds no certificate in PEM; correct snapshots.s3.caFile", s3.CAFile)
		}
	}
	client, err := minio.New(endpoint, &minio.Options{
		Creds: keys, Secure: !plain, Region: s3.Region, Transport: transport, MaxRetries: 3,
		BucketLookup: map[string]minio.BucketLookupType{"dns": minio.BucketLookupDNS, "path": minio.BucketLookupPath}[s3.BucketLookup],
	})
	if err != nil {
		return nil, err
	}
	// The library would turn AWS's names into the dual-stack ones, which a proxy's allow-list or a private endpoint does not know.
	client.SetS3EnableDualstack(lacksIPv4())
	return &bucket{client, s3.Bucket, strings.TrimPrefix(s3.Folder+"/", "/")}, nil
}

func (b *bucket) url(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

func (b *bucket) failed(what, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s at %s: %w", what, b.url(name), b.client.EndpointURL().Host, err)
}

func (b *bucket) list(ctx context.Context) (entries []Entry, err error) {
	var denied error
	anyRead := false
	for object := range b.client.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: b.prefix}) {
		name := strings.TrimPrefix(object.Key, b.prefix)
		if object.Err != nil {
			return nil, b.failed("list", "", object.Err)
		} else if !strings.HasSuffix(name, extension) || object.Size == 0 {
			continue
		}
		var (
			start   bytes.Buffer
			options minio.GetObjectOptions
		)
		_ = options.SetRange(0, min(object.Size, maxHeaderSize)-1) // the range is valid
		err := b.get(ctx, object.Key, options, &start)
		// Skip an object that another server has just deleted, or that the bucket has archived.
		if code := minio.ToErrorResponse(err).Code; code == minio.AccessDenied {
			denied = b.failed("read", name, err) // it may be another cluster's, under that cluster's key
		} else if err != nil && code != minio.NoSuchKey && code != "InvalidObjectState" {
			return nil, b.failed("read", name, err)
		}
		anyRead = anyRead || err == nil
		if header, _, err := readHeader(&start); err == nil {
			entries = append(entries, Entry{name, b.url(name), object.Size, header})
		}
	}
	if !anyRead && denied != nil {
		return nil, denied
	}
	return entries, ctx.Err()
}

func (b *bucket) get(ctx context.Context, key string, options minio.GetObjectOptions, w io.Writer) error {
	object, _, _, err := minio.Core{Client: b.client}.GetObject(ctx, b.name, key, options)
	if err != nil {
		return err
	}
	defer object.Close()
	_, err = io.Copy(w, io.LimitReader(object, maxDatabaseSize))
	return err
}

// put uploads a snapshot with a checksum for the S3 server to verify. An object appears whole or not at all.
func (b *bucket) put(ctx context.Context, path string) error {
	name := filepath.Base(path)
	_, err := b.client.FPutObject(ctx, b.name, b.prefix+name, path, minio.PutObjectOptions{SendContentMd5: true, NumThreads: 1, ContentType: "application/octet-stream"})
	return b.failed("upload", name, err)
}

func (b *bucket) intact(Entry) bool { return true }

func (b *bucket) remove(ctx context.Context, name string) error {
	return b.failed("delete", name, b.client.RemoveObject(ctx, b.name, b.prefix+name, minio.RemoveObjectOptions{}))
}
