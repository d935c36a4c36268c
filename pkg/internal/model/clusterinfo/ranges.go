package clusterinfo

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
)

// Ranges is one address range of each family that a cluster uses, the primary family first. As text
// they have a comma between them.
type Ranges []netip.Prefix

// MustRanges reads ranges that are known to be well formed.
func MustRanges(text string) Ranges {
	var ranges Ranges
	if err := ranges.UnmarshalText([]byte(text)); err != nil {
		panic(err)
	}
	return ranges
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Ranges) UnmarshalText(text []byte) error {
	*r = nil
	for part := range strings.SplitSeq(string(text), ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(part))
		if err != nil {
			return err
		}
		*r = append(*r, prefix)
	}
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (r Ranges) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

func (r Ranges) String() string { return Join(r) }

// Contains reports whether one of the ranges holds addr.
func (r Ranges) Contains(addr netip.Addr) bool {
	return slices.ContainsFunc(r, func(p netip.Prefix) bool { return p.Contains(addr) })
}

// Families lists the ranges' families, in order.
func (r Ranges) Families() []Family {
	var families []Family
	for _, prefix := range r {
		families = append(families, FamilyOf(prefix.Addr()))
	}
	return families
}

// Has reports whether one of the ranges is of this family.
func (r Ranges) Has(family Family) bool { return slices.Contains(r.Families(), family) }

// Family is a version of IP.
type Family string

// The families.
const (
	IPv4 Family = "IPv4"
	IPv6 Family = "IPv6"
)

// FamilyOf returns the family of an address.
func FamilyOf(addr netip.Addr) Family {
	if addr.Is4() {
		return IPv4
	}
	return IPv6
}

// Join writes values with commas between them, as Kubernetes' flags take them.
func Join[T interface{ String() string }](values []T) string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = value.String()
	}
	return strings.Join(texts, ",")
}

// Span is the addresses from First to Last.
type Span struct {
	First, Last netip.Addr
}

// SpanOf returns all addresses of a range.
func SpanOf(prefix netip.Prefix) Span {
	last := prefix.Addr().AsSlice()
	for bit := prefix.Bits(); bit < 8*len(last); bit++ {
		last[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(last)
	return Span{prefix.Masked().Addr(), end}
}

// ParseSpan reads one address, "first-last", or a range in CIDR notation, which stands for all its addresses.
func ParseSpan(text string) (Span, error) {
	var span Span
	if prefix, err := netip.ParsePrefix(text); err == nil {
		if prefix != prefix.Masked() {
			return span, errors.New("has host bits set")
		}
		span = SpanOf(prefix)
	} else {
		first, last, both := strings.Cut(text, "-")
		if !both {
			last = first
		}
		span.First, _ = netip.ParseAddr(strings.TrimSpace(first))
		span.Last, _ = netip.ParseAddr(strings.TrimSpace(last))
	}
	switch {
	case !Usable(span.First) || !Usable(span.Last):
		return Span{}, errors.New("is not a range of unicast addresses")
	case span.First.Is4() != span.Last.Is4() || span.Last.Less(span.First):
		return Span{}, errors.New("does not run from a lower to a higher address of one family")
	}
	return span, nil
}

// Usable reports whether other hosts could reach addr, and it has no second spelling.
func Usable(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() && !addr.Is4In6() && addr.Zone() == ""
}

// Contains reports whether the span holds addr.
func (s Span) Contains(addr netip.Addr) bool {
	return s.First.Compare(addr) <= 0 && addr.Compare(s.Last) <= 0
}

// Floats reports whether addr is the virtual address or in the pool, and so no node's own.
func Floats(addr netip.Addr, virtual string, pool []string) bool {
	return slices.ContainsFunc(append([]string{virtual}, pool...), func(text string) bool {
		span, err := ParseSpan(text)
		return err == nil && span.Contains(addr)
	})
}
