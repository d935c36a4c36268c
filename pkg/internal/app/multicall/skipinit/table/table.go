// Package table fills in the list by which a process skips the initializers of other programs' packages.
package table

import (
	"bytes"
	"debug/elf"
	"debug/gosym"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"keelson.dev/keelson/pkg/internal/app/multicall/skipinit"
)

// Fill changes a Go executable in place. product is the executable's file name, and imports lists all packages of each
// program. The standard library and the main package are always initialized.
func Fill(executable []byte, product string, imports map[string][]string) error {
	file, err := elf.NewFile(bytes.NewReader(executable))
	if err != nil {
		return err
	} else if file.Type != elf.ET_EXEC || file.Class != elf.ELFCLASS64 || file.Data != elf.ELFDATA2LSB {
		return errors.New("it is not a 64-bit little-endian executable with fixed addresses")
	}
	tasks, err := findTasks(file)
	if err != nil {
		return err
	}
	var list struct {
		Product  [skipinit.NameSize]byte
		Programs [skipinit.MaxPrograms][skipinit.NameSize]byte
		Packages [skipinit.MaxPackages]struct{ State, UnusedBy uint64 }
	}
	if len(imports) > len(list.Programs) || len(tasks) > len(list.Packages) {
		return fmt.Errorf("the list has no room for %d programs and %d packages", len(imports), len(tasks))
	}
	copy(list.Product[:], product) // a name that is too long matches nothing
	for bit, name := range slices.Sorted(maps.Keys(imports)) {
		if copy(list.Programs[bit][:], name) < len(name) {
			return fmt.Errorf("the name %s is too long", name)
		}
		for i, task := range tasks {
			list.Packages[i].State = task.address
			if domain, _, _ := strings.Cut(task.pkg, "/"); strings.Contains(domain, ".") && !slices.Contains(imports[name], task.pkg) {
				list.Packages[i].UnusedBy |= 1 << bit
			}
		}
	}
	data := file.Section(".data")
	if data == nil {
		return errors.New("it has no data")
	}
	_, room, found := bytes.Cut(executable[data.Offset:data.Offset+data.Size], []byte(skipinit.Mark))
	if size := binary.Size(list); !found || len(room) < size || bytes.Count(room[:size], []byte{0}) != size {
		return errors.New("it has no empty list: it does not link the package skipinit, or has been packed before")
	}
	_, err = binary.Encode(room, binary.LittleEndian, list)
	return err
}

// task is the runtime's record of a package's initializers: a 32-bit state, a 32-bit count, and their addresses.
type task struct {
	pkg     string
	address uint64
}

// findTasks fails unless every initializer is in exactly one task. So it notices when Go changes the form of the records.
func findTasks(file *elf.File) ([]task, error) {
	left, err := initializers(file)
	if err != nil {
		return nil, err
	}
	section := file.Section(".noptrdata")
	if section == nil {
		return nil, errors.New("it has no data without pointers")
	}
	words := make([]uint64, section.Size/8)
	if err := binary.Read(section.Open(), binary.LittleEndian, words); err != nil {
		return nil, err
	}
	var tasks []task
	for i := 0; i+1 < len(words); i++ {
		state, count, pkg := uint32(words[i]), int(words[i]>>32), left[words[i+1]]
		if pkg == "" || state != 0 || count == 0 || count > len(words)-i-1 {
			continue
		}
		for _, function := range words[i+1:][:count] {
			if left[function] != pkg {
				return nil, fmt.Errorf("the record of %s names a function that is no initializer of it", pkg)
			}
			delete(left, function)
		}
		tasks = append(tasks, task{pkg, section.Addr + 8*uint64(i)})
	}
	if len(left) > 0 {
		return nil, fmt.Errorf("%d initializers are in no record that this program knows the form of, the first in %s", len(left), slices.Min(slices.Collect(maps.Values(left))))
	}
	return tasks, nil
}

// initializers returns the package of each initializer, by the initializer's address.
func initializers(file *elf.File) (map[uint64]string, error) {
	lines, text := file.Section(".gopclntab"), file.Section(".text")
	if lines == nil || text == nil {
		return nil, errors.New("it is no Go program")
	}
	content, err := lines.Data()
	if err != nil {
		return nil, err
	}
	symbols, err := gosym.NewTable(nil, gosym.NewLineTable(content, text.Addr))
	if err != nil {
		return nil, err
	}
	// In a symbol, the dots of a path's last element are escaped.
	name := regexp.MustCompile(`^((?:[^()[\]]*/)?[^./()[\]]+)\.init(?:\.\d+)?$`)
	found := map[uint64]string{}
	for _, function := range symbols.Funcs {
		if match := name.FindStringSubmatch(function.Name); match != nil {
			if found[function.Entry], err = url.PathUnescape(match[1]); err != nil {
				return nil, err
			}
		}
	}
	return found, nil
}
