package spec

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/model/config"
)

// readFiles adds to the files of the outer levels. A file replaces an outer file with the same target.
func (l *loader) readFiles(v config.Value, shared []Upload) (own []Upload) {
	for _, item := range v.Items() {
		given := item.Fields("target", "source", "content", "sha256", "owner", "mode")
		file := l.readFile(item, given)
		// Several items may fill one directory.
		same := func(other Upload) bool {
			return other.Target == file.Target && !strings.HasSuffix(file.Target, "/") && !IsPattern(path.Base(file.Source))
		}
		if i := slices.IndexFunc(own, same); i >= 0 && file.Target != "" {
			given["target"].Fail("is also that of the file at %s; keep one of them", own[i].At)
		}
		shared, own = slices.DeleteFunc(shared, same), append(own, file)
	}
	return append(shared, own...)
}

func (l *loader) readFile(item config.Value, given fields) Upload {
	file := Upload{
		At: item.At(), Content: given["content"].Lines(), SHA256: readChecksum(given["sha256"]),
		Owner: cmp.Or(given["owner"].Checked(matching(`\w[\w.-]*(:\w[\w.-]*)?`, "is not an owner; write USER or USER:GROUP")), "root:root"),
	}
	name := "" // that of a file which goes into a directory
	if source := given["source"].Text(); !strings.Contains(source, "://") {
		file.Source = l.local(given["source"])
	} else if address := l.readURL(given["source"]); address != nil {
		if file.URL, name = source, address.Path[strings.LastIndex(address.Path, "/")+1:]; address.Scheme == "http" && given["sha256"].Unset() {
			given["source"].Fail("is plain HTTP, where anybody on the way can change the file; add its sha256, or use https")
		}
	}
	file.Target = given["target"].Required("/etc/motd", func(text string) (string, error) {
		if !strings.HasSuffix(text, "/") {
			return config.FilePath(text)
		} else if file.Source == "" {
			return config.FilePath(text + strings.TrimLeft(name, "."))
		}
		inside, err := config.FilePath(text + "x")
		return strings.TrimSuffix(inside, "x"), err
	})
	if mode := given["mode"].Checked(config.Mode); mode != "" {
		file.Mode = cmp.Or(strings.TrimLeft(strings.TrimPrefix(mode, "0o"), "0"), "0")
	} else if file.Source == "" {
		file.Mode = "600"
	}
	if given["source"].Unset() == given["content"].Unset() {
		item.Fail("has an item with both source and content, or with neither; give one of them")
	} else if given["source"].Unset() && !given["sha256"].Unset() {
		given["sha256"].Fail("is for a source; take it out")
	}
	return file
}

func readChecksum(v config.Value) string {
	return strings.ToLower(v.Checked(matching(`[0-9a-fA-F]{64}`, "is not a checksum; give the 64 digits that sha256sum prints")))
}

// readURL parses a URL, and marks its password and query as secrets. It returns nil if there is no URL.
func (l *loader) readURL(v config.Value) *url.URL {
	address, err := url.Parse(v.Text())
	if v.Text() == "" {
		return nil
	} else if err != nil || address.Host == "" || address.Scheme != "https" && address.Scheme != "http" {
		v.Fail("is not a URL; write one that starts with https://")
		return nil
	}
	password, _ := address.User.Password()
	l.Secrets = append(l.Secrets, password, address.RawQuery)
	return address
}
