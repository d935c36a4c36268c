package v1

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

// FileMode is a file's permission bits, at most 0777. Its digits are always octal, as they are to chmod:
// 0640, "0640", 640 and 0o640 all mean 0640.
type FileMode uint32

// MarshalText writes the mode as four octal digits, which JSON and YAML hold as a string.
func (m FileMode) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%04o", uint32(m)), nil
}

// UnmarshalText reads octal digits, with or without a leading "0" or "0o".
func (m *FileMode) UnmarshalText(text []byte) error {
	bits, err := strconv.ParseUint(strings.TrimPrefix(strings.ToLower(string(text)), "0o"), 8, 9)
	if err != nil {
		return fmt.Errorf("%.40q is not a file mode; write octal digits up to 0777, such as 0640", text)
	}
	*m = FileMode(bits)
	return nil
}

// UnmarshalJSON reads a string or a number. A number's digits are octal too.
func (m *FileMode) UnmarshalJSON(data []byte) error {
	text := string(data)
	if text == "null" {
		return nil
	}
	if strings.HasPrefix(text, `"`) {
		if err := json.Unmarshal(data, &text); err != nil {
			return fmt.Errorf("read a file mode: %w", err)
		}
	}
	return m.UnmarshalText([]byte(text))
}
