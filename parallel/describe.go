package parallel

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/output"
	"github.com/sluice/sluice/ordering"
)

// describe works out the lane and the due time of one partition's fetched
// records. It runs user code, so no lock is held.
func (c *Consumer) describe(fetched []*kgo.Record) []engine.Entry {
	entries := make([]engine.Entry, len(fetched))
	now, delivered := time.Now(), 0
	for i, r := range fetched {
		entry := &entries[i]
		entry.Offset, entry.Record.Kafka = r.Offset, r
		if entry.Record.Control = r.Attrs.IsControl(); entry.Record.Control {
			continue
		}
		delivered++
		key, err := r.Key, error(nil)
		if c.cfg.KeyFunc != nil && c.cfg.Ordering == ordering.Key {
			key, err = c.userKey(r)
			entry.Barrier = err != nil
		}
		entry.Lane = c.cfg.Ordering.Lane(key, r.Offset)
		if err == nil && (c.cfg.Delay > 0 || c.cfg.DueAt != nil) {
			entry.Record.Due, err = c.due(r, now)
		}
		if err != nil {
			entry.Record.Invalid = &engine.Failure{Err: Permanent(err), Text: output.ErrorText(err), Permanent: true}
		}
	}
	c.telemetry.Consumed(fetched[0].Topic, delivered)
	return entries
}

func (c *Consumer) userKey(r *kgo.Record) (key []byte, err error) {
	defer catch("Config.KeyFunc", &err)
	return c.cfg.KeyFunc(r), nil
}

// due returns the engine time at which r may run.
func (c *Consumer) due(r *kgo.Record, fetched time.Time) (at time.Duration, err error) {
	if c.cfg.DueAt == nil {
		wait := c.cfg.Delay
		if r.Timestamp.UnixMilli() > 0 && r.Timestamp.Before(fetched) {
			wait -= min(fetched.Sub(r.Timestamp), wait)
		}
		return fetched.Sub(c.origin) + wait, nil
	}
	defer catch("Config.DueAt", &err)
	due, now := c.cfg.DueAt(r), time.Now()
	wait := max(0, due.Sub(now))
	if wait > c.cfg.MaxDelay {
		return 0, fmt.Errorf("Config.DueAt asks for a wait of %v, want at most MaxDelay, %v: %s", wait.Round(time.Millisecond), c.cfg.MaxDelay, longWaits)
	}
	return now.Sub(c.origin) + wait, nil
}
