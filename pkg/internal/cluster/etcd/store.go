package etcd

import (
	"context"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
)

// Keelson's own keys lie beside the API server's, where no Kubernetes identity can read them. Every
// change also writes generationKey, so that one comparison covers them all.
const (
	// KeyPrefix begins them all.
	KeyPrefix     = "/keelson/"
	keysEnd       = "/keelson0" // '0' follows '/'
	generationKey = KeyPrefix + "generation"
)

// Generation changes whenever one of Keelson's keys does.
func (m *Member) Generation(ctx context.Context) (int64, error) {
	answer, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte(generationKey), Serializable: m.local})
	if len(answer.GetKvs()) == 0 {
		return 0, plain("etcd does not answer", err)
	}
	return answer.GetKvs()[0].ModRevision, nil
}

// Load returns Keelson's keys and their generation.
func (m *Member) Load(ctx context.Context) (values map[string][]byte, generation int64, err error) {
	const maxSize = 64 << 20
	request := &pb.RangeRequest{Key: []byte(KeyPrefix), RangeEnd: []byte(keysEnd), Serializable: m.local}
	answer, err := pb.NewKVClient(m.conn).Range(ctx, request, grpc.MaxCallRecvMsgSize(maxSize))
	values = map[string][]byte{}
	for _, pair := range answer.GetKvs() {
		if key := string(pair.Key); key == generationKey {
			generation = pair.ModRevision
		} else {
			values[strings.TrimPrefix(key, KeyPrefix)] = pair.Value
		}
	}
	return values, generation, plain("etcd does not answer", err)
}

// Swap makes all the changes, unless the generation has moved on. A nil value deletes its key.
func (m *Member) Swap(ctx context.Context, generation int64, changes map[string][]byte) (swapped bool, err error) {
	put := func(key string, value []byte) *pb.RequestOp {
		return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: value}}}
	}
	operations := []*pb.RequestOp{put(generationKey, nil)}
	for key, value := range changes {
		operation := put(KeyPrefix+key, value)
		if value == nil {
			operation.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(KeyPrefix + key)}}
		}
		operations = append(operations, operation)
	}
	answer, err := pb.NewKVClient(m.conn).Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(generationKey), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: generation}}},
		Success: operations,
	})
	return answer.GetSucceeded(), plain("write to etcd", err)
}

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

// ForgetAPIServers deletes the addresses by which API servers find each other, and pods find them. In restored data those
// are of servers that have other data now.
func (m *Member) ForgetAPIServers(ctx context.Context) error {
	for _, prefix := range []string{"/registry/masterleases", "/registry/peerserverleases"} {
		if _, err := pb.NewKVClient(m.conn).DeleteRange(ctx, &pb.DeleteRangeRequest{Key: []byte(prefix + "/"), RangeEnd: []byte(prefix + "0")}); err != nil {
			return plain("write to etcd", err)
		}
	}
	return nil
}
