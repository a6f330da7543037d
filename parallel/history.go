package parallel

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

const (
	sampleInterval = 2 * time.Second
	// A history has ten minutes of samples. Only the last minute of them have their
	// routes, of which there may be hundreds.
	maxSamples        = 301
	samplesWithRoutes = 31
)

// Sample is a few figures of Stats at one moment. It marshals to JSON.
type Sample struct {
	Time time.Time `json:"time"`
	Totals
	Running int `json:"running"`
	// Remaining is the true lag of all the member's partitions.
	Remaining int64 `json:"remaining"`
	Backlog   int64 `json:"backlog"`
	Throttled int64 `json:"throttled"`
	// Rebalanced says that the member's partitions are not those of the sample
	// before, so that a change of the lag between the two is no trend.
	Rebalanced bool `json:"rebalanced"`
	// Routes has the totals of each of Stats.Routes. It is nil once the sample is
	// over a minute old.
	Routes []Totals `json:"-"`
}

// Totals are counts since Run began, with the meanings that they have in Stats.
type Totals struct {
	Finished       int64 `json:"finished"`
	FailedAttempts int64 `json:"failed_attempts"`
	DeadLetters    int64 `json:"dead_letters"`
	Skipped        int64 `json:"skipped"`
}

func totalsOf(t engine.Totals) Totals {
	return Totals{Finished: t.Finished, FailedAttempts: t.FailedAttempts, DeadLetters: t.DeadLetters, Skipped: t.Skipped}
}

// History returns a sample for every two seconds of the last ten minutes of Run,
// oldest first. It asks no broker.
func (c *Consumer) History() []Sample { return c.history.list() }

// history keeps the recent samples. It takes no other lock under its own.
type history struct {
	mu      sync.Mutex
	samples []Sample
	owned   []engine.TopicPartition // at the latest sample
}

// keep is the historian goroutine.
func (h *history) keep(ctx context.Context, stats func() engine.Stats) {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		h.add(time.Now(), stats())
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (h *history) add(now time.Time, from engine.Stats) {
	s := Sample{Time: now, Totals: totalsOf(from.Totals), Running: from.Running, Backlog: from.Backlog.Records, Throttled: from.Backlog.Throttled}
	for _, r := range from.Routes {
		s.Routes, s.Remaining = append(s.Routes, totalsOf(r.Totals)), s.Remaining+r.Remaining
	}
	owned := make([]engine.TopicPartition, len(from.Partitions))
	for i := range from.Partitions {
		owned[i] = from.Partitions[i].TopicPartition
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	s.Rebalanced, h.owned = !slices.Equal(owned, h.owned), owned
	if len(h.samples) == maxSamples {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
	if h.samples = append(h.samples, s); len(h.samples) > samplesWithRoutes {
		h.samples[len(h.samples)-1-samplesWithRoutes].Routes = nil
	}
}

func (h *history) list() []Sample {
	h.mu.Lock()
	defer h.mu.Unlock()
	samples := append([]Sample{}, h.samples...)
	for i := range samples {
		samples[i].Routes = slices.Clone(samples[i].Routes)
	}
	return samples
}
