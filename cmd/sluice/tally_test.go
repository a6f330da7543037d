package main

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestErrorsThatDifferOnlyInNumbersAreCountedTogether(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for want, text := range map[string]func() string{
		"a wait of #, want at most MaxDelay, 1h0m0s": func() string {
			return fmt.Sprintf("a wait of %v, want at most MaxDelay, 1h0m0s", time.Duration(random.Int64N(1<<random.IntN(55))))
		},
		"order # of tenant-#.": func() string {
			return fmt.Sprintf("order %d of tenant-%d.", random.Int64()>>random.IntN(63), random.IntN(99))
		},
		"no payment #": func() string {
			return fmt.Sprintf("no payment %08x-%04x-4%03x-%012x", random.Uint32(), random.IntN(1<<16), random.IntN(1<<12), random.Int64N(1<<48))
		},
		"dial tcp #: refused": func() string {
			return fmt.Sprintf("dial tcp 192.0.2.%d:%d: refused", random.IntN(256), random.IntN(65536))
		},
		"# is too late":        func() string { return time.Unix(random.Int64N(1<<32), 0).UTC().Format(time.RFC3339) + " is too late" },
		"HTTP/1.1 {422,503} ü": func() string { return fmt.Sprintf("HTTP/1.1 %d ü", 422+81*random.IntN(2)) },
	} {
		c := counter{}
		for range 2000 {
			c.add(text(), time.Time{})
		}
		if got := c.tallies(); len(got) != 1 || got[0].Error != want || got[0].Count != 2000 {
			t.Errorf("got %v, want one row of %q", got, want)
		}
	}
}

func TestErrorsThatDifferInWordsAreCountedApart(t *testing.T) {
	texts := []string{"", "#", "1", "1 1", "ec2 is down", "invoice-1", "s3 is down", "tenant-1", "the deadbeef", "the facade"}
	c := counter{}
	for _, text := range texts {
		c.add(text, time.Time{})
	}
	var got []string
	for _, row := range c.tallies() {
		got = append(got, row.Error)
	}
	if !slices.Equal(got, texts) {
		t.Errorf("the rows are %q, want %q", got, texts)
	}
}
