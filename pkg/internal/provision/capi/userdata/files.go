package userdata

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"keelson.dev/keelson/pkg/internal/platform/readlimit"
)

const maxFileSize = 16 << 20

type file struct {
	path, user, group string
	mode              int
	content           []byte
}

func private(path string, content []byte) file {
	return file{path, "root", "root", 0o600, content}
}

func pack(content []byte) string {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_, _ = packer.Write(content) // a buffer never fails
	packer.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func (d *Draft) addFiles() error {
	files, err := d.ownFiles()
	d.files = append(d.files, files...)
	return err
}

func (r Request) ownFiles() ([]file, error) {
	var files []file
	taken := map[string]bool{configPath: true, "/etc/hostname": r.Spec.HostnameFromMachine, registriesPath: len(r.Spec.Registries) > 0}
	for i, given := range r.Spec.Files {
		field, at := fmt.Sprintf("files[%d] (%s)", i, given.Path), path.Clean(given.Path)
		if taken[at] || strings.HasPrefix(at+"/", ownDir) {
			return nil, fault(InvalidFile, "%s has the path of another file, or of one of the provider's; choose another", field)
		}
		taken[at] = true
		content, err := r.value(field, given.Content, given.ContentFrom)
		if err != nil {
			return nil, err
		} else if content, err = decode(content, given.Encoding); err != nil {
			return nil, fault(InvalidFile, "%s is not in the encoding %s: %v; correct either", field, given.Encoding, err)
		}
		usual := "644"
		if given.ContentFrom != nil {
			usual = "600"
		}
		mode, err := strconv.ParseUint(cmp.Or(given.Permissions, usual), 8, 9)
		if err != nil {
			return nil, fault(InvalidFile, "%s has permissions that are not octal; write them as \"0644\"", field)
		}
		user, group, _ := strings.Cut(cmp.Or(given.Owner, "root"), ":")
		files = append(files, file{at, user, cmp.Or(group, "root"), int(mode), content})
	}
	return files, nil
}

func decode(content []byte, encoding string) (_ []byte, err error) {
	if strings.HasSuffix(encoding, "base64") {
		if content, err = base64.StdEncoding.DecodeString(strings.Join(strings.Fields(string(content)), "")); err != nil {
			return nil, err
		}
	}
	if !strings.HasPrefix(encoding, "gzip") {
		return content, nil
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	if content, err = readlimit.All(unpacker, maxFileSize); errors.Is(err, readlimit.TooLarge(maxFileSize)) {
		return nil, errors.New("it unpacks to more than 16 MiB")
	}
	return content, err
}
