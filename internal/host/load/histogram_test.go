package load

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestQuantilesAreAtMostOnePercentHigh(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Int64Min(0), 1, 300).Draw(t, "samples")
		var halves [2]histogram
		for i, sample := range samples {
			halves[i%2].add(time.Duration(sample))
		}
		halves[0].merge(&halves[1])
		slices.Sort(samples)
		for _, share := range []float64{0.5, 0.9, 0.99, 1} {
			want := samples[int(math.Ceil(share*float64(len(samples))))-1]
			if got := int64(halves[0].quantile(share)); got < want || got-want > want/100 {
				t.Fatalf("quantile %v is %d, want %d", share, got, want)
			}
		}
	})
}
