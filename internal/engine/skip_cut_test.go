package engine_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

func TestASkipIsNotCommittedByASetThatIsCutBelowIt(t *testing.T) {
	const last = 800
	s := newScript(t, func(cfg *Config) {
		cfg.DeadLetterTopic, cfg.Ordering, cfg.Concurrency = "", ordering.Unordered, last
	})
	s.fetch(0, strings.Repeat("a", last+1))
	random := rand.New(rand.NewPCG(1, 2))
	var running []*engine.Call
	for offset := range int64(last) {
		if call := s.start(0, offset); random.IntN(2) == 0 {
			s.succeed(call)
		} else {
			running = append(running, call)
		}
	}
	skip, err := s.Skip(s.now, partition(0), last, false)
	if err != nil {
		t.Fatal(err)
	}

	plan, _ := s.PlanCommit(s.now)
	plan.Commits[0].Err = engine.ErrMetadataTooLarge
	s.Committed(s.now, plan, time.Hour)
	m, err := commit.Decode(s.commit()[0].Metadata)
	if err != nil || m.Finished[len(m.Finished)-1].End > last {
		t.Fatalf("the set is %v with error %v, want it cut", m.Finished, err)
	}
	if s.wait(0); skip.Over {
		t.Fatalf("the skip is over with error %v, though the commit leaves its record out", skip.Err)
	}

	for _, call := range running {
		s.succeed(call)
	}
	if s.commit(); !skip.Over || skip.Err != nil {
		t.Errorf("the skip is %+v, want it committed", skip)
	}
}
