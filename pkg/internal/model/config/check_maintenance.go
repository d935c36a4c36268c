package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"aead.dev/minisign"
	"github.com/robfig/cron/v3"

	"keelson.dev/keelson/pkg/internal/model/layout"
)

// This file checks the keys that maintenanceKeys lists.

// ScheduleOff is the schedule that saves nothing.
const ScheduleOff = "off"

// ParseSchedule reads a cron schedule. It refuses a schedule that never comes due.
func ParseSchedule(text string) (cron.Schedule, error) {
	// The library panics on a time zone with nothing after it.
	if strings.Contains(text, "TZ=") && !strings.Contains(text, " ") {
		return nil, errors.New("it has only a time zone")
	}
	schedule, err := cron.ParseStandard(text)
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok && every.Delay < 10*time.Second {
		return nil, errors.New("it comes more often than every 10s")
	} else if err == nil && schedule.Next(time.Now()).IsZero() {
		return nil, errors.New("no day has that date")
	}
	return schedule, err
}

func checkSchedule(text string) (string, error) {
	if on, _ := checkBool(text); on == "false" {
		return ScheduleOff, nil
	} else if _, err := ParseSchedule(text); err != nil {
		return "", fmt.Errorf(`is not a schedule (%w); write one such as "0 */12 * * *" or "@every 6h", or off`, err)
	}
	return text, nil
}

// Duration reads a time such as 90s, 1h30m or 30d. It returns 0 for any other text.
func Duration(text string) time.Duration {
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return time.Duration(days) * 24 * time.Hour
	}
	duration, _ := time.ParseDuration(text)
	return duration
}

func checkDuration(least, most string) check {
	return func(text string) (string, error) {
		if duration := Duration(text); duration < Duration(least) || duration > Duration(most) || duration%time.Second != 0 {
			return "", fmt.Errorf("is not a time from %s to %s; write a number and one of s, m, h and d", least, most)
		}
		return text, nil
	}
}

func checkRetention(text string) (string, error) {
	count, err := strconv.ParseUint(text, 10, 16)
	if err != nil || count == 0 || count > 10000 {
		return "", errors.New("is not a number from 1 to 10000; to save none, set snapshots.schedule to off")
	}
	return strconv.Itoa(int(count)), nil
}

func checkPeriods(text string) (string, error) {
	count, err := checkRetention(text)
	if err != nil {
		return "", errors.New("is not a number from 1 to 10000; to keep none, leave it out and set snapshots.retention")
	}
	return count, nil
}

func checkSnapshotName(text string) (string, error) {
	if len(text) > 63 {
		return "", errors.New("is too long; use at most 63 characters")
	}
	return checkDomain(text)
}

func checkS3Endpoint(text string) (string, error) {
	text = strings.TrimPrefix(strings.TrimSuffix(text, "/"), "https://")
	if !isRegistryHost(strings.TrimPrefix(text, "http://")) {
		return "", errors.New("is not an endpoint; write HOST or HOST:PORT, with no bucket, path or password")
	}
	return text, nil
}

func checkBucket(text string) (string, error) {
	if !regexp.MustCompile(`^[A-Za-z0-9][\w.-]{1,61}[A-Za-z0-9]$`).MatchString(text) {
		return "", errors.New("is not a bucket's name; write it alone, and put a path in snapshots.s3.folder")
	}
	return text, nil
}

func checkFolder(text string) (string, error) {
	if text = strings.Trim(text, "/"); text != "" && (!filepath.IsLocal(text) || path.Clean(text) != text || text == ".") {
		return "", errors.New("is not a folder; write one such as clusters/prod")
	}
	return text, nil
}

func checkPublicKey(text string) (string, error) {
	if new(minisign.PublicKey).UnmarshalText([]byte(text)) != nil {
		return "", errors.New("is not a minisign public key; give the line of minisign.pub that starts with RW")
	}
	return text, nil
}

func checkListen(text string) (string, error) {
	address, port, err := net.SplitHostPort(text)
	if _, notIP := netip.ParseAddr(address); err != nil || address != "" && notIP != nil {
		return "", errors.New("is not an address to listen at; write one such as 127.0.0.1:9347, or :9347 for all")
	}
	port, err = checkPort(port)
	return net.JoinHostPort(address, port), err
}

// DashboardOff is the address that turns the dashboard off.
const DashboardOff = "off"

func checkDashboardAddress(text string) (string, error) {
	if text == DashboardOff {
		return text, nil
	} else if _, _, err := net.SplitHostPort(text); err != nil {
		return "", errors.New("is not an address to listen at; write one such as 127.0.0.1:9348, or off")
	}
	return checkListen(text)
}

func (l *loader) reconcileUpkeep() {
	const bucket = "snapshots.s3.bucket"
	l.together("certificates.caFile", "certificates.caKeyFile")
	l.together("dashboard.certFile", "dashboard.keyFile")
	for _, name := range []string{"endpoint", "caFile", "region", "folder", "bucketLookup", "credentialsFile"} {
		if name = "snapshots.s3." + name; l.Given(name) && !l.Given(bucket) && !l.refused[bucket] {
			l.fail(l.origins[name], "%s needs %s; set both, or neither", name, bucket)
		}
	}
	if s3 := l.Spec.Snapshots.S3; s3.CAFile != "" && s3.InsecureSkipVerify != nil && *s3.InsecureSkipVerify {
		l.fail(l.origins["snapshots.s3.caFile"], "snapshots.s3.caFile has no effect with insecureSkipVerify; remove one of them")
	} else if s3.CAFile != "" && strings.HasPrefix(s3.Endpoint, "http://") {
		l.fail(l.origins["snapshots.s3.caFile"], "snapshots.s3.caFile has no effect with an endpoint without TLS; remove one of them")
	}
	// A reset deletes these.
	own := layout.New(l.Spec.DataDir)
	for _, dir := range append(own.Owned(), own.KubeletDir, own.RunDir, own.LogDir, own.KubeconfigDir, own.ImagesDir, own.ManifestsDir) {
		if within(l.Spec.Snapshots.Dir, dir) {
			l.fail(l.origins["snapshots.dir"], "snapshots.dir is within %s, which has another use; choose a directory outside it", dir)
		}
	}
}
