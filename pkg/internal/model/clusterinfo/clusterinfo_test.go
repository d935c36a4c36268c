package clusterinfo

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func settings(text string) Settings {
	s := Settings{}
	for pair := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(pair, "=")
		s[key] = value
	}
	return s
}

func TestPublicLeavesOutWhatOnlyServersKnow(t *testing.T) {
	addr := netip.MustParseAddr("192.0.2.1")
	got := View{Settings: settings("a=1"), Servers: []Peer{{"one", addr, settings("a=1"), []string{"a"}}}, Away: []Peer{{Name: "two"}}, Tombstones: []string{"k"}, Lineage: Lineage{Branch: 1}}.Public()
	if want := (View{Settings: settings("a=1"), Servers: []Peer{{Name: "one", Address: addr}}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestParseSpan(t *testing.T) {
	const unicast, order = "is not a range of unicast addresses", "does not run from a lower to a higher address of one family"
	for text, want := range map[string]string{
		"192.0.2.7": "{192.0.2.7 192.0.2.7}", "192.0.2.7 - 192.0.3.1": "{192.0.2.7 192.0.3.1}", "192.0.2.16/28": "{192.0.2.16 192.0.2.31}",
		"FD00::1-fd00::a": "{fd00::1 fd00::a}", "fd00::/119": "{fd00:: fd00::1ff}",
		"192.0.2.17/28": "has host bits set", "192.0.2.9-192.0.2.8": order, "192.0.2.1-fd00::1": order,
		"": unicast, "192.0.2.7-20": unicast, "192.0.2.7-": unicast, "0.0.0.0/0": unicast, "127.0.0.1": unicast, "192.0.0.0/2": unicast,
		"::ffff:192.0.2.1": unicast, "fd00::1%eth0": unicast, "192.0.2.1-192.0.2.2-192.0.2.3": unicast,
	} {
		span, err := ParseSpan(text)
		got := fmt.Sprint(span)
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func randomPrefix(random *rand.Rand, family Family) netip.Prefix {
	raw := map[Family][]byte{IPv4: {10, 3: 0}, IPv6: {0xfd, 15: 0}}[family]
	for i := range raw[1:] {
		raw[1+i] = byte(random.Uint32())
	}
	addr, _ := netip.AddrFromSlice(raw)
	return netip.PrefixFrom(addr, 8+random.IntN(addr.BitLen()-7)).Masked()
}

func TestASpanIsItsPrefix(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 2000 {
		prefix := randomPrefix(random, []Family{IPv4, IPv6}[i%2])
		span, err := ParseSpan(prefix.String())
		spelt, speltErr := ParseSpan(span.First.String() + "-" + span.Last.String())
		if err != nil || speltErr != nil || spelt != span {
			t.Fatalf("%s: got %v, %v, and then %v, %v", prefix, span, err, spelt, speltErr)
		}
		for _, addr := range []netip.Addr{
			{}, span.First.Prev(), span.First, span.Last, span.Last.Next(), randomPrefix(random, IPv4).Addr(), randomPrefix(random, IPv6).Addr(),
		} {
			if want := prefix.Contains(addr); span.Contains(addr) != want || Floats(addr, "", []string{"", prefix.String()}) != want {
				t.Fatalf("%s and %v disagree on %s", prefix, span, addr)
			}
		}
	}
}

func TestRangesRoundTripAndSurviveDamage(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 3))
	for i := range 2000 {
		families := [][]Family{{IPv4}, {IPv6}, {IPv4, IPv6}, {IPv6, IPv4}}[i%4]
		var want Ranges
		for _, family := range families {
			want = append(want, randomPrefix(random, family))
		}
		text, _ := want.MarshalText()
		got := MustRanges("192.0.2.0/24") // which must not stay
		if err := got.UnmarshalText([]byte(strings.ReplaceAll(string(text), ",", " , "))); err != nil || !slices.Equal(got, want) ||
			!slices.Equal(got.Families(), families) || got.Has(IPv6) != (i%4 > 0) || !got.Contains(want[len(want)-1].Addr()) {
			t.Fatalf("%s: got %v, %v", text, got, err)
		}

		text[random.IntN(len(text))] = ",-/.:% 09f"[random.IntN(10)]
		if got.UnmarshalText(text) == nil && !slices.Equal(MustRanges(got.String()), got) {
			t.Fatalf("%s is read as %v, which is not read alike", text, got)
		}
		if span, err := ParseSpan(string(text)); err == nil && (!Usable(span.First) || !span.Contains(span.First) || !span.Contains(span.Last)) {
			t.Fatalf("%s is read as %v", text, span)
		}
	}
}
