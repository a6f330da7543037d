package parallel

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/report/fault"
	"github.com/sluice/sluice/ordering"
)

// describer works out the tenant, the lane, the due time and the charges of fetched records. It runs
// user code, so the caller may hold no lock.
type describer struct {
	// turn keeps polls and second reads from running that code at once. It guards
	// nothing else, and all routes share it.
	turn            *sync.Mutex
	ordering        ordering.Mode
	keyFunc         func(*kgo.Record) []byte
	tenants         tenantNamer
	delay, maxDelay time.Duration
	dueAt           func(*kgo.Record) time.Time
	charger         charger
	origin          time.Time // the engine's times count from here
}

// describe returns an entry for each record, and how many are not transaction markers.
func (d *describer) describe(topicID [16]byte, fetched []*kgo.Record) (entries []engine.Entry, delivered int) {
	entries = make([]engine.Entry, len(fetched))
	if d.usesKeyFunc() || d.tenants.name != nil || d.dueAt != nil || len(d.charger) > 0 {
		d.turn.Lock()
		defer d.turn.Unlock()
	}
	now, tenantOf := time.Now(), d.tenants.tenantsOf(topicID)
	for i, r := range fetched {
		entry := &entries[i]
		entry.Offset, entry.Record.Kafka = r.Offset, r
		if entry.Record.Control = r.Attrs.IsControl(); entry.Record.Control {
			continue
		}
		delivered++
		key, err := r.Key, error(nil)
		if tenantOf != nil {
			entry.Record.Tenant, err = tenantOf(r)
		}
		if err == nil && d.usesKeyFunc() {
			key, err = d.userKey(r)
		}
		entry.Barrier = err != nil && d.ordering == ordering.Key
		if t := entry.Record.Tenant; t != nil && t.Name != "" {
			entry.Lane = d.ordering.TenantLane(topicID, t.ID, key, r.Offset)
		} else {
			entry.Lane = d.ordering.Lane(topicID, key, r.Offset)
		}
		if err == nil && d.delays() {
			entry.Record.Due, err = d.due(r, now)
		}
		if err == nil && len(d.charger) > 0 {
			entry.Record.Charges, err = d.charger.charges(r)
		}
		if err != nil {
			entry.Record.Invalid = &engine.Failure{Err: Permanent(err), Text: fault.Text(err), Permanent: true}
		}
	}
	return entries, delivered
}

func (d *describer) delays() bool { return d.delay > 0 || d.dueAt != nil }

func (d *describer) usesKeyFunc() bool { return d.keyFunc != nil && d.ordering == ordering.Key }

func (d *describer) userKey(r *kgo.Record) (key []byte, err error) {
	defer catch("Config.KeyFunc", &err)
	return d.keyFunc(r), nil
}

// due returns the engine time at which r may run.
func (d *describer) due(r *kgo.Record, fetched time.Time) (at time.Duration, err error) {
	if d.dueAt == nil {
		wait := d.delay
		if r.Timestamp.UnixMilli() > 0 && r.Timestamp.Before(fetched) {
			wait -= min(fetched.Sub(r.Timestamp), wait)
		}
		return fetched.Sub(d.origin) + wait, nil
	}
	defer catch("Config.DueAt", &err)
	due, now := d.dueAt(r), time.Now()
	wait := max(0, due.Sub(now))
	if wait > d.maxDelay {
		return 0, fmt.Errorf("Config.DueAt asks for a wait of %v, want at most MaxDelay, %v: raise Config.MaxDelay, or use a scheduler for long waits",
			wait.Round(time.Millisecond), d.maxDelay)
	}
	return now.Sub(d.origin) + wait, nil
}

// charger holds the limits that charge each record. It runs user code, so no lock
// may be held.
type charger []Limit

func newCharger(limits []Limit) charger {
	return slices.DeleteFunc(slices.Clone(limits), func(l Limit) bool { return !l.spec().PerRecord() })
}

// charges returns what r asks of each limit.
func (c charger) charges(r *kgo.Record) (_ *[]limit.Charge, err error) {
	charges := make([]limit.Charge, len(c))
	for i := range c {
		if charges[i], err = c[i].charge(r); err != nil {
			return nil, fmt.Errorf("limit %q: %w", c[i].Name, err)
		}
	}
	return &charges, nil
}

func (l *Limit) charge(r *kgo.Record) (c limit.Charge, err error) {
	defer catch("Limit.Key or Limit.Cost", &err)
	c.Cost = 1
	if l.Key != nil {
		c.Key = l.Key(r)
	}
	if l.Cost != nil {
		if c.Cost = l.Cost(r); c.Cost < 0 {
			return c, fmt.Errorf("Limit.Cost returned %d, want 0 or more", c.Cost)
		}
	}
	return c, nil
}
