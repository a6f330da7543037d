package parallel

import (
	"math"
	"testing"
)

func TestDefaultBufferGrowsWithAVeryHighConcurrencyWithinBounds(t *testing.T) {
	for concurrency, wantMiB := range map[int]int64{0: 64, 1: 64, 32_768: 64, 102_400: 200, 131_072: 256, math.MaxInt: 256} {
		if got := (Config{Concurrency: concurrency}).withDefaults().MaxBufferedBytes; got != wantMiB<<20 {
			t.Errorf("with a Concurrency of %d it has %d bytes, want %d MiB", concurrency, got, wantMiB)
		}
	}
}
