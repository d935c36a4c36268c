package netpol

import (
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	ranges "keelson.dev/keelson/pkg/internal/model/clusterinfo"
)

// span is a range of addresses of one family, including both ends.
type span struct{ first, last netip.Addr }

func spanOf(prefix netip.Prefix) span {
	all := ranges.SpanOf(prefix)
	return span{all.First, all.Last}
}

func spansOf(prefixes []netip.Prefix) (spans []span) {
	for _, prefix := range prefixes {
		spans = append(spans, spanOf(prefix))
	}
	return spans
}

// blockSpans returns an IP block without its exceptions. If any part cannot be parsed, the block matches nothing.
func blockSpans(block *networkingv1.IPBlock) []span {
	prefix, err := netip.ParsePrefix(block.CIDR)
	if err != nil {
		return nil
	}
	spans := []span{spanOf(prefix)}
	for _, except := range block.Except {
		hole, err := netip.ParsePrefix(except)
		if err != nil {
			return nil
		}
		spans = without(spans, spanOf(hole))
	}
	return spans
}

func without(spans []span, hole span) (rest []span) {
	for _, s := range spans {
		if hole.last.Less(s.first) || s.last.Less(hole.first) {
			rest = append(rest, s)
			continue
		}
		if s.first.Less(hole.first) {
			rest = append(rest, span{s.first, hole.first.Prev()})
		}
		if hole.last.Less(s.last) {
			rest = append(rest, span{hole.last.Next(), s.last})
		}
	}
	return rest
}

// merge sorts spans and joins those that touch, because nft refuses a set whose intervals overlap.
func merge(spans []span) (merged []span) {
	slices.SortFunc(spans, func(a, b span) int { return a.first.Compare(b.first) })
	for _, s := range spans {
		end := len(merged) - 1
		if end < 0 || merged[end].last.Less(s.first) && merged[end].last.Next() != s.first {
			merged = append(merged, s)
		} else if merged[end].last.Less(s.last) {
			merged[end].last = s.last
		}
	}
	return merged
}

// covers reports whether merged spans contain an address.
func covers(spans []span, address netip.Addr) bool {
	i, _ := slices.BinarySearchFunc(spans, address, func(s span, a netip.Addr) int { return s.last.Compare(a) })
	return i < len(spans) && !address.Less(spans[i].first)
}
