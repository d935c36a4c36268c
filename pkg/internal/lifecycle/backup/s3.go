package backup

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"k8s.io/client-go/util/cert"

	v1 "keelson.dev/keelson/pkg/apis/config/v1"
	"keelson.dev/keelson/pkg/internal/model/config"
)

// bucket is a folder in an S3 bucket.
type bucket struct {
	client       *minio.Client
	name, prefix string
}

func openBucket(s3 v1.S3) (*bucket, error) {
	text, err := config.ReadText(s3.CredentialsFile)
	if err != nil {
		return nil, err
	}
	keys, err := parseCredentials(s3.CredentialsFile, text)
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
		if text, err = config.ReadText(s3.CAFile); err != nil {
			return nil, err
		}
		if transport.TLSClientConfig.RootCAs, err = cert.NewPoolFromBytes([]byte(text)); err != nil {
			return nil, fmt.Errorf("%s holds no certificate in PEM; correct snapshots.s3.caFile", s3.CAFile)
		}
	}
	client, err := minio.New(endpoint, &minio.Options{
		Creds: credentials.NewStaticV4(keys.id, keys.secret, keys.session), Secure: !plain, Region: s3.Region, Transport: transport, MaxRetries: 3,
	})
	return &bucket{client, s3.Bucket, strings.TrimPrefix(s3.Folder+"/", "/")}, err
}

func (b *bucket) url(name string) string { return "s3://" + b.name + "/" + b.prefix + name }

func (b *bucket) failed(what, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s at %s: %w", what, b.url(name), b.client.EndpointURL().Host, err)
}

func (b *bucket) list(ctx context.Context) (entries []Entry, err error) {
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
		if code := minio.ToErrorResponse(err).Code; err != nil && code != minio.NoSuchKey && code != "InvalidObjectState" {
			return nil, b.failed("read", name, err)
		}
		if header, _, err := readHeader(&start); err == nil {
			entries = append(entries, Entry{name, b.url(name), object.Size, header})
		}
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
