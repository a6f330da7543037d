package parallel

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/kafka/client"
)

const (
	// maxCount and maxDuration keep sums and products of settings from overflowing.
	maxCount    = 1 << 30
	maxDuration = 365 * 24 * time.Hour
	maxDelay    = 100 * maxDuration
)

// faults collects what is wrong with a Config.
type faults []error

func (f *faults) addf(format string, args ...any) {
	*f = append(*f, fmt.Errorf("parallel: Config."+format, args...))
}

func inRange[T int | int64 | time.Duration](f *faults, field string, value, most T) {
	switch {
	case value < 0:
		f.addf("%s is %v, want 0 or more", field, value)
	case most > 0 && value > most:
		f.addf("%s is %v, want at most %v", field, value, most)
	}
}

// checkTime is inRange for a duration that nobody wants under a millisecond, such as a
// HandlerTimeout of 30, which is in nanoseconds.
func checkTime(f *faults, field string, value, most time.Duration) {
	if inRange(f, field, value, most); 0 < value && value < time.Millisecond {
		f.addf("%s is %v, want at least 1ms: it may lack a unit, such as time.Second", field, value)
	}
}

// ignored describes the settings of a Config without its defaults that have no effect.
func (c Config) ignored() (settings []string) {
	routes, dueAt := c.Routes, false
	if len(routes) == 0 {
		routes = []Route{c.ownRoute()}
	}
	for i, r := range routes {
		at := "Config."
		if len(c.Routes) > 0 {
			at += fmt.Sprintf("Routes[%d].", i)
		}
		if r.KeyFunc != nil && !r.usesKeyFunc() {
			settings = append(settings, at+"KeyFunc is ignored, since only ordering.Key goes by keys")
		}
		if r.BatchHandler == nil && (r.BatchSize != 0 || r.BatchWait != 0) {
			settings = append(settings, at+"BatchSize and BatchWait are ignored without a BatchHandler")
		}
		dueAt = dueAt || r.DueAt != nil
	}
	if c.MaxDelay != 0 && !dueAt {
		settings = append(settings, "Config.MaxDelay is ignored without a DueAt, since a fixed Delay needs no cap")
	}
	return settings
}

// validate checks a Config that has its defaults.
func (c Config) validate(rs *routing, options client.Settings) faults {
	var f faults
	if strings.TrimSpace(c.Group) == "" {
		f.addf("Group is %q, want a group name", c.Group)
	}
	c.validateRoutes(&f, rs, options)

	inRange(&f, "Concurrency", c.Concurrency, maxCount)
	inRange(&f, "MaxBufferedRecords", c.MaxBufferedRecords, 0)
	inRange(&f, "MaxBufferedBytes", c.MaxBufferedBytes, 0)
	checkTime(&f, "CommitInterval", c.CommitInterval, maxDuration)
	checkTime(&f, "DrainTimeout", c.DrainTimeout, 24*time.Hour)
	inRange(&f, "MaxMetadataBytes", c.MaxMetadataBytes, commit.MaxMetadataBytes)
	checkTime(&f, "MaxDelay", c.MaxDelay, maxDuration)

	if c.Limiter != nil && (c.Limiter.Limit() < 0 || math.IsNaN(float64(c.Limiter.Limit()))) {
		f.addf("Limiter has a rate of %v, want 0 or more", c.Limiter.Limit())
	}
	if c.Limiter != nil && c.Limiter.Limit() != rate.Inf && c.Limiter.Burst() < 1 {
		f.addf("Limiter has a burst of %d and would never give a token, want 1 or more", c.Limiter.Burst())
	}
	validateLimits(&f, "Limits", c.Limits)
	if c.transactional() && c.CommitInterval > options.TransactionTimeout/2 && options.TransactionTimeout > 0 {
		f.addf("CommitInterval is %v, want at most half of kgo.TransactionTimeout, %v", c.CommitInterval, options.TransactionTimeout)
	}
	if c.transactional() && options.MayDowngrade() {
		f.addf("TransactionalIDPrefix is %q and kgo.Balancers are both cooperative and eager, want one kind: "+
			"a group that falls back to eager can double output", c.TransactionalIDPrefix)
	}
	return f
}

// validateLimits checks the limits in the Config field of that name.
func validateLimits(f *faults, field string, limits []Limit) {
	for i, l := range limits {
		wrong := func(format string, args ...any) {
			f.addf("%s[%d], %q, %s", field, i, l.Name, fmt.Sprintf(format, args...))
		}
		if strings.TrimSpace(l.Name) == "" {
			wrong("has no Name, want one for Stats and metrics")
		} else if slices.ContainsFunc(limits[:i], func(other Limit) bool { return other.Name == l.Name }) {
			wrong("has the Name of an earlier limit, want one of its own")
		}
		if l.Rate < 0 || math.IsNaN(float64(l.Rate)) {
			wrong("has a Rate of %v, want 0 or more", l.Rate)
		}
		if l.Burst < 0 {
			wrong("has a Burst of %d, want 0 or more", l.Burst)
		}
		if l.Calls < 0 {
			wrong("has %d Calls, want 0 or more", l.Calls)
		}
		switch {
		case l.Rate != 0:
		case l.Calls == 0:
			wrong("limits nothing, want a Rate or Calls")
		case l.Burst > 0:
			wrong("has a Burst, want a Rate with it")
		case l.Cost != nil:
			wrong("has a Cost, want a Rate with it: Calls does not count tokens")
		case l.Group:
			wrong("is for the Group, want a Rate with it: Calls is for each member")
		}
	}
}
