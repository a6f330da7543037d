package parallel

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// Tenant is a tenant that someone on call may want to look at, over all of this member's
// partitions. It marshals to JSON without its name.
type Tenant struct {
	Name string `json:"-"`
	// State is "down" while its calls fail and its records wait for a probe to succeed. Otherwise
	// it is parked, and State is "catching_up" if its records are getting fewer, or else "behind".
	State string `json:"state"`
	// Records counts those that are unfinished, parked ones included, and Running its calls.
	Records int64 `json:"records"`
	Running int   `json:"running"`
	// Since is when it began to fail if it is down, and otherwise when it was parked.
	Since time.Time `json:"since"`
	// NextAttempt is the zero time unless it is down and waits for its next probe.
	NextAttempt time.Time `json:"next_attempt"`
	// LastError is empty unless it is down.
	LastError string `json:"last_error"`
	// Ends has, for each partition, an offset above all the records that Records counts there.
	Ends []Position `json:"ends"`
}

// Tenants returns up to n of this member's tenants that are down, parked or catching up. Those with
// the most records come first. It asks no broker, and is cheap enough to call every second.
func (c *Consumer) Tenants(n int) []Tenant {
	var from []engine.TenantStats
	c.core.update(func(e *engine.Engine, now time.Duration) { from = e.Tenants(now, n) })
	tenants := make([]Tenant, len(from))
	for i, t := range from {
		tenants[i] = Tenant{Name: t.Name, State: t.State.String(), Records: t.Records, Running: t.Running, Since: c.core.origin.Add(t.Since), LastError: t.LastError}
		if t.NextAttempt != engine.Never {
			tenants[i].NextAttempt = c.core.origin.Add(t.NextAttempt)
		}
		for _, end := range t.Ends {
			tenants[i].Ends = append(tenants[i].Ends, Position{end.Topic, end.Partition, end.Offset})
		}
	}
	return tenants
}

// RetryTenant is RetryNow for each of a tenant's lanes. If the tenant is down, its next probe
// starts at once, and its other records follow if that succeeds. It does not block.
//
// If this member has no unfinished record of the tenant, the error wraps ErrNotHead.
func (c *Consumer) RetryTenant(name string) (err error) {
	c.core.update(func(e *engine.Engine, now time.Duration) { err = e.RetryTenant(now, name) })
	return c.noteTenantAction("retry_tenant", err)
}

// SkipTenant is Skip for all of a tenant's records that are known at this moment, parked or not.
// It takes no record that is fetched later, and none of another member's partitions. It returns how
// many it has taken, also with an error. The dead letters of each lane are written in order.
//
// If this member has no unfinished record of the tenant, the error wraps ErrNotHead.
func (c *Consumer) SkipTenant(ctx context.Context, name string) (int64, error) {
	return c.skipTenant(ctx, func(e *engine.Engine, now time.Duration) ([]*engine.Skip, error) { return e.SkipTenant(now, name) })
}

// SkipListedTenant is SkipTenant for exactly the records that Tenants counted in t, which it finds
// by t's Name and Ends. It leaves those that have arrived since.
func (c *Consumer) SkipListedTenant(ctx context.Context, t Tenant) (int64, error) {
	ends := make([]engine.TenantEnd, len(t.Ends))
	for i, end := range t.Ends {
		ends[i] = engine.TenantEnd{TopicPartition: end.topicPartition(), Offset: end.Offset}
	}
	return c.skipTenant(ctx, func(e *engine.Engine, now time.Duration) ([]*engine.Skip, error) {
		return e.SkipListedTenant(now, t.Name, ends)
	})
}

func (c *Consumer) skipTenant(ctx context.Context, give func(*engine.Engine, time.Duration) ([]*engine.Skip, error)) (count int64, _ error) {
	const action = "skip_tenant"
	var orders []*engine.Skip
	err := ctx.Err()
	if err == nil {
		c.core.update(func(e *engine.Engine, now time.Duration) { orders, err = give(e, now) })
	}
	if err := c.noteTenantAction(action, err); err != nil {
		return 0, err
	}
	count, err = c.awaitSkips(ctx, orders...)
	return count, tenantActionError(action, err)
}

// awaitSkips returns how many records some orders have taken, and the first of their errors.
func (c *Consumer) awaitSkips(ctx context.Context, orders ...*engine.Skip) (count int64, err error) {
	c.core.await(ctx, func() bool { return !slices.ContainsFunc(orders, func(s *engine.Skip) bool { return !s.Over }) })
	c.core.locked(func() {
		for _, order := range slices.Backward(orders) {
			if count += order.Count; !order.Over {
				err = fmt.Errorf("it is not committed yet, and goes on: %w", ctx.Err())
			} else if order.Err != nil {
				err = order.Err
			}
		}
	})
	return count, err
}

// noteTenantAction logs and counts a request, without the tenant's name.
func (c *Consumer) noteTenantAction(action string, refusal error) error {
	c.logAction(c.log, action, "a tenant", refusal)
	return tenantActionError(action, refusal)
}

func tenantActionError(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("parallel: %s: %w", action, err)
}
