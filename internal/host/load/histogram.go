package load

import (
	"math"
	"math/bits"
	"time"
)

// stepBits gives each doubling 128 buckets, so a percentile is off by under 1%.
const stepBits = 7

// histogram counts durations in fixed memory.
type histogram struct {
	buckets    [(64 - stepBits) << stepBits]int64
	count      int64
	sum, worst time.Duration
}

func (h *histogram) add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-stepBits-1, 0)
	h.buckets[shift<<stepBits+int(d>>shift)]++
	h.count, h.sum, h.worst = h.count+1, h.sum+d, max(h.worst, d)
}

func (h *histogram) merge(other *histogram) {
	for i, n := range &other.buckets {
		h.buckets[i] += n
	}
	h.count, h.sum, h.worst = h.count+other.count, h.sum+other.sum, max(h.worst, other.worst)
}

// quantile returns the duration that this share of all durations does not exceed,
// rounded up to the end of its bucket.
func (h *histogram) quantile(share float64) time.Duration {
	left := int64(math.Ceil(share * float64(h.count)))
	for i, n := range &h.buckets {
		left -= n
		if left <= 0 {
			shift := max(i>>stepBits-1, 0)
			return min(time.Duration(i-shift<<stepBits+1)<<shift-1, h.worst)
		}
	}
	return h.worst
}
