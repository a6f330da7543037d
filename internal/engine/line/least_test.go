package line_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine/line"
)

func TestLeastKeepsWhatSortingAllWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		most, all := 1+random.IntN(20), random.Perm(random.IntN(200))
		least := line.NewLeast(most, cmp.Compare[int])
		for _, value := range all {
			least.Add(value)
		}
		if slices.Sort(all); !slices.Equal(least.Sorted(), all[:min(most, len(all))]) {
			t.Fatalf("the first %d of %d are %v", most, len(all), least.Sorted())
		}
	}
}
