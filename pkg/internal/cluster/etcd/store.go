package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"

	"keelson.dev/keelson/pkg/internal/cluster/store/kv"
)

// This file makes a Member the kv.Database of the cluster's store.

const (
	// KeyPrefix begins every key of the store. The keys lie outside the API server's, so no Kubernetes identity can read them.
	KeyPrefix     = "/keelson/"
	keysEnd       = "/keelson0" // '0' follows '/'
	generationKey = KeyPrefix + kv.GenerationKey

	maxStoreSize = 64 << 20
	// maxOperations is half of etcd's limit for a transaction, which a nested transaction shares with its parent.
	maxOperations = 64
)

// Generation implements kv.Database.
func (m *Member) Generation(ctx context.Context) (int64, error) {
	answer, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte(generationKey), Serializable: m.local})
	if len(answer.GetKvs()) == 0 {
		return 0, plain("etcd does not answer", err)
	}
	return answer.GetKvs()[0].ModRevision, nil
}

// Load implements kv.Database. It compares the revision of every key, instead of asking for the keys that were written
// after some revision. That also finds deleted keys, and keys that a restore took back to an older value.
func (m *Member) Load(ctx context.Context, known kv.Entries) (kv.Entries, error) {
	if len(known) > 0 {
		changed, revision, err := m.listChanged(ctx, known, true)
		if err != nil {
			return nil, err
		}
		if done, err := m.fetchValues(ctx, changed, revision); done || err != nil {
			return changed, err
		}
	}
	changed, _, err := m.listChanged(ctx, known, false)
	return changed, err
}

// listChanged returns the entries that differ from known, and the revision at which etcd listed them.
func (m *Member) listChanged(ctx context.Context, known kv.Entries, keysOnly bool) (kv.Entries, int64, error) {
	request := &pb.RangeRequest{Key: []byte(KeyPrefix), RangeEnd: []byte(keysEnd), KeysOnly: keysOnly, Serializable: m.local}
	answer, err := pb.NewKVClient(m.conn).Range(ctx, request, grpc.MaxCallRecvMsgSize(maxStoreSize))
	if err != nil {
		return nil, 0, plain("etcd does not answer", err)
	}
	changed := make(kv.Entries, len(known))
	for key := range known {
		changed[key] = kv.Entry{}
	}
	for _, pair := range answer.GetKvs() {
		if key, entry := entryOf(pair); entry.Revision == known[key].Revision {
			delete(changed, key)
		} else {
			changed[key] = entry
		}
	}
	return changed, answer.GetHeader().GetRevision(), nil
}

// fetchValues fills in the values that entries had at a revision. It returns false if the caller should read all keys
// instead: there are too many entries, or the revision has just been compacted.
func (m *Member) fetchValues(ctx context.Context, entries kv.Entries, revision int64) (done bool, err error) {
	var reads []*pb.RequestOp
	for key, entry := range entries {
		if entry.Revision != 0 {
			// The member has listed this revision, so it needs no quorum to read at it.
			read := &pb.RangeRequest{Key: []byte(KeyPrefix + key), Revision: revision, Serializable: true}
			reads = append(reads, &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: read}})
		}
	}
	if len(reads) == 0 || len(reads) > maxOperations {
		return len(reads) == 0, nil
	}
	answer, err := pb.NewKVClient(m.conn).Txn(ctx, &pb.TxnRequest{Success: reads}, grpc.MaxCallRecvMsgSize(maxStoreSize))
	if errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
		return false, nil
	} else if err != nil {
		return false, plain("etcd does not answer", err)
	}
	for _, response := range answer.GetResponses() {
		for _, pair := range response.GetResponseRange().GetKvs() {
			key, entry := entryOf(pair)
			entries[key] = entry
		}
	}
	return true, nil
}

func entryOf(pair *mvccpb.KeyValue) (key string, entry kv.Entry) {
	return strings.TrimPrefix(string(pair.Key), KeyPrefix), kv.Entry{Value: pair.Value, Revision: pair.ModRevision}
}

// Swap implements kv.Database.
func (m *Member) Swap(ctx context.Context, expect map[string]int64, values map[string][]byte) (kv.Commit, error) {
	request := &pb.TxnRequest{}
	for key, revision := range expect {
		request.Compare = append(request.Compare, &pb.Compare{
			Key: []byte(KeyPrefix + key), Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: revision},
		})
	}
	writes := []*pb.RequestOp{}
	for key, value := range values {
		write := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(KeyPrefix + key), Value: value}}}
		if value == nil {
			write.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: []byte(KeyPrefix + key)}}
		}
		writes = append(writes, write)
	}
	bump := &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(generationKey), PrevKv: true}}}
	request.Success = append([]*pb.RequestOp{bump}, nest(writes)...)
	answer, err := pb.NewKVClient(m.conn).Txn(ctx, request)
	if !answer.GetSucceeded() {
		return kv.Commit{}, plain("write to etcd", err)
	}
	commit := kv.Commit{Generation: answer.GetHeader().GetRevision()}
	if previous := answer.GetResponses()[0].GetResponsePut().GetPrevKv(); previous != nil {
		commit.Previous = previous.ModRevision
	}
	return commit, nil
}

// nest groups many writes into nested transactions, which commit together. That raises etcd's limit from 128 writes to
// about 4,000. A restore needs it, because it revokes every token in one change.
func nest(writes []*pb.RequestOp) []*pb.RequestOp {
	if len(writes) <= maxOperations {
		return writes
	}
	var groups []*pb.RequestOp
	for group := range slices.Chunk(writes, maxOperations) {
		groups = append(groups, &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: &pb.TxnRequest{Success: group}}})
	}
	return groups
}

// Watch implements kv.Database. Unless the member is Local, the watch breaks when the member has no leader.
func (m *Member) Watch(ctx context.Context) (next func() (kv.Entries, error), err error) {
	if !m.local {
		ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	}
	ctx, cancel := context.WithCancel(ctx)
	stream, err := pb.NewWatchClient(m.conn).Watch(ctx, grpc.MaxCallRecvMsgSize(maxStoreSize))
	if err != nil {
		cancel()
		return nil, plain("watch etcd", err)
	}
	// An etcd that is stopping tells its clients to go away, and then waits several seconds for their open streams.
	go func() {
		defer cancel()
		m.conn.WaitForStateChange(ctx, connectivity.Ready)
	}()
	create := &pb.WatchCreateRequest{Key: []byte(KeyPrefix), RangeEnd: []byte(keysEnd)}
	if err := stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}); err != nil {
		return nil, plain("watch etcd", err)
	}
	next = func() (kv.Entries, error) {
		answer, err := stream.Recv()
		if err != nil {
			return nil, plain("watch etcd", err)
		} else if answer.GetCanceled() {
			return nil, fmt.Errorf("etcd has cancelled the watch: %s", answer.GetCancelReason())
		}
		changed := kv.Entries{}
		for _, event := range answer.GetEvents() {
			key, entry := entryOf(event.Kv)
			if event.Type == mvccpb.Event_DELETE {
				entry = kv.Entry{}
			}
			changed[key] = entry
		}
		return changed, nil
	}
	// The first answer has no events. It confirms that the watch has started.
	if _, err := next(); err != nil {
		return nil, err
	}
	return next, nil
}
