package etcd

import (
	"context"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// This file has the few accesses to the API server's keys.

// Scan visits every key with a prefix that ends in a slash, until visit fails.
func (m *Member) Scan(ctx context.Context, prefix string, visit func(key string, value []byte) error) error {
	const page, maxValueSize = 32, 2 << 20
	request := &pb.RangeRequest{Key: []byte(prefix), RangeEnd: []byte(strings.TrimSuffix(prefix, "/") + "0"), Limit: page}
	for {
		answer, err := pb.NewKVClient(m.conn).Range(ctx, request, grpc.MaxCallRecvMsgSize(page*maxValueSize))
		if err != nil {
			return plain("etcd does not answer", err)
		}
		for _, pair := range answer.GetKvs() {
			if err := visit(string(pair.Key), pair.Value); err != nil {
				return err
			}
			request.Key = append(pair.Key, 0) //nolint:gocritic // the next key after it
		}
		if !answer.GetMore() {
			return nil
		}
	}
}

// ForgetAPIServers deletes the addresses that API servers publish for each other and for pods. After a restore,
// those addresses belong to servers that do not have the restored data.
func (m *Member) ForgetAPIServers(ctx context.Context) error {
	for _, prefix := range []string{"/registry/masterleases", "/registry/peerserverleases"} {
		if _, err := pb.NewKVClient(m.conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(prefix + "/"), RangeEnd: []byte(prefix + "0")}); err != nil {
			return plain("write to etcd", err)
		}
	}
	return nil
}
