package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"keelson.dev/keelson/pkg/internal/model/health"
)

// Space is how much of its quota a member takes.
type Space struct {
	// Size is the size of the database file, and Used is its size after a defragmentation.
	Size, Used, Quota int64
	// Refusing is set once any member has reached the quota. The cluster then takes no writes.
	Refusing bool
}

// Space returns the member's use of its quota.
func (m *Member) Space(ctx context.Context) (Space, error) {
	const defaultQuota = 2 << 30
	answer, err := pb.NewMaintenanceClient(m.conn).Status(ctx, &pb.StatusRequest{})
	return Space{
		Size: answer.GetDbSize(), Used: answer.GetDbSizeInUse(), Quota: cmp.Or(answer.GetDbSizeQuota(), defaultQuota),
		Refusing: strings.Contains(strings.Join(answer.GetErrors(), ""), pb.AlarmType_NOSPACE.String()),
	}, plain("etcd does not answer", err)
}

func (s Space) nearQuota() bool { return s.Quota > 0 && s.Size >= s.Quota/10*8 }

// WorthDefragmenting reports whether the space to gain justifies a defragmentation, which pauses the member.
func (s Space) WorthDefragmenting() bool {
	free := s.Size - s.Used
	return free > 100<<20 && free > s.Size/2 || s.nearQuota() && free > s.Size/4
}

// Problem returns a problem if the member is near its quota or has reached it.
func (s Space) Problem() health.Problems {
	problem := health.Problem{Code: health.CodeEtcdQuota, Severity: health.Warning, Fix: "delete what you do not need, and run `keelson repair quota`"}
	switch {
	case s.Refusing:
		problem.Severity, problem.Message = health.Error, fmt.Sprintf("etcd has reached its quota of %d MiB, and takes only reads and deletions", s.Quota>>20)
	case s.nearQuota():
		problem.Message = fmt.Sprintf("etcd takes more than 80 %% of its quota of %d MiB", s.Quota>>20)
	default:
		return nil
	}
	return health.Problems{problem}
}

// Defragment returns the member's free pages to the file system.
func (m *Member) Defragment(ctx context.Context) error {
	_, err := pb.NewMaintenanceClient(m.conn).Defragment(ctx, &pb.DefragmentRequest{})
	return plain("defragment etcd", err)
}

// Reclaim drops the history of all keys, defragments one member after another, and lets the cluster take writes again.
func (m *Member) Reclaim(ctx context.Context, log *slog.Logger) error {
	peers, err := m.Peers(ctx)
	if err != nil {
		return err
	}
	kv, maintenance := pb.NewKVClient(m.conn), pb.NewMaintenanceClient(m.conn)
	latest, err := kv.Range(ctx, &pb.RangeRequest{Key: []byte(generationKey)})
	if err == nil {
		_, err = kv.Compact(ctx, &pb.CompactionRequest{Revision: latest.GetHeader().GetRevision(), Physical: true})
	}
	if err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrCompacted) {
		return plain("compact etcd", err)
	}
	for _, peer := range peers {
		if err := m.shrink(ctx, peer, log); err != nil {
			return fmt.Errorf("%s: %w", peer.Name, err)
		}
	}
	alarms, err := maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})
	for _, alarm := range alarms.GetAlarms() {
		if err == nil && alarm.GetAlarm() == pb.AlarmType_NOSPACE {
			_, err = maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: alarm.GetMemberID(), Alarm: alarm.GetAlarm()})
		}
	}
	return plain("clear etcd's alarm", err)
}

func (m *Member) shrink(ctx context.Context, peer Peer, log *slog.Logger) error {
	member, err := m.At(peer.Address())
	if err != nil {
		return err
	}
	defer member.Close()
	before, err := member.Space(ctx)
	if err != nil {
		log.Warn(fmt.Sprintf("%s was not defragmented", peer.Name), "error", err)
		return nil
	} else if err := member.Defragment(ctx); err != nil {
		return err
	}
	after, err := member.Space(ctx)
	if err != nil {
		return err
	}
	log.Info(fmt.Sprintf("%s: %d MiB, down from %d", peer.Name, after.Size>>20, before.Size>>20))
	if after.Size >= after.Quota/100*95 {
		return fmt.Errorf("its data still takes %d of %d MiB; delete objects and run this again, or raise quota-backend-bytes in etcd.extraArgs", after.Size>>20, after.Quota>>20)
	}
	return nil
}

// Snapshot writes the member's database, with etcd's checksum after it. It needs no quorum.
func (m *Member) Snapshot(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewMaintenanceClient(m.conn).Snapshot(ctx, &pb.SnapshotRequest{})
	for err == nil {
		var part *pb.SnapshotResponse
		if part, err = stream.Recv(); errors.Is(err, io.EOF) {
			return nil
		} else if _, err := w.Write(part.GetBlob()); err != nil {
			return err
		}
	}
	return plain("read etcd's data", err)
}
