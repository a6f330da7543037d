package parallel

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/kafka/client"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// validateRoutes checks c's routes, or the one route that c is.
func (c Config) validateRoutes(f *faults, rs *routing, options client.Settings) {
	if len(c.Routes) == 0 {
		rs.validate(f, 0, "", options)
		return
	}
	for field, value := range reflect.ValueOf(c.ownRoute()).Fields() {
		if !value.IsZero() && (value.Kind() != reflect.Slice || value.Len() > 0) {
			f.addf("%s is set beside Config.Routes, want it in each Route that needs it: a route inherits nothing", field.Name)
		}
	}
	first := map[string]int{}
	for i, r := range rs.list {
		at := fmt.Sprintf("Routes[%d].", i)
		var own faults
		rs.validate(&own, i, at, options)
		for _, err := range own {
			*f = append(*f, fmt.Errorf("%w (the route of %q)", err, r.Topics))
		}
		for _, topic := range r.Topics {
			if other, seen := first[topic]; !seen {
				first[topic] = i
			} else if other != i {
				f.addf("%sTopics has %q, as Config.Routes[%d] does, want each topic in one route", at, topic, other)
			}
		}
	}
}

// validate checks the route at index i, whose fields' names begin with at.
func (rs *routing) validate(f *faults, i int, at string, options client.Settings) {
	r := rs.list[i]
	r.validateTopics(f, at, options)
	rs.validateDeadLetters(f, i, at, options)
	switch {
	case r.Handler == nil && r.BatchHandler == nil:
		f.addf("%sHandler is nil, want it or Config.%[1]sBatchHandler", at)
	case r.Handler != nil && r.BatchHandler != nil:
		f.addf("%sHandler and Config.%[1]sBatchHandler are both set, want one", at)
	}
	if r.Ordering > ordering.Unordered {
		f.addf("%sOrdering is %d, want ordering.Key, ordering.Partition or ordering.Unordered", at, uint8(r.Ordering))
	}
	if r.LatestOnly && r.Ordering == ordering.Unordered {
		f.addf("%sLatestOnly is set with ordering.Unordered, want ordering.Key or ordering.Partition: "+
			"an older record could finish after a newer one", at)
	}

	switch header := strings.TrimSpace(r.TenantHeader); {
	case r.TenantHeader != "" && r.TenantFunc != nil:
		f.addf("%sTenantHeader and Config.%[1]sTenantFunc are both set, want one at most", at)
	case r.TenantHeader != "" && header == "":
		f.addf("%sTenantHeader is %q, want the name of a header", at, r.TenantHeader)
	}

	inRange(f, at+"Weight", r.Weight, maxCount)
	inRange(f, at+"Concurrency", r.Concurrency, maxCount)
	inRange(f, at+"MaxAttempts", r.MaxAttempts, 0)
	checkTime(f, at+"RetryFor", r.RetryFor, 0)
	checkTime(f, at+"HandlerTimeout", r.HandlerTimeout, 0)
	checkTime(f, at+"Delay", r.Delay, maxDelay)
	inRange(f, at+"BatchSize", r.BatchSize, maxCount)
	inRange(f, at+"BatchWait", r.BatchWait, maxDuration)
	validateLimits(f, at+"Limits", r.Limits)

	if r.Delay != 0 && r.DueAt != nil {
		f.addf("%sDelay is %v and Config.%[1]sDueAt is set, want one of them", at, r.Delay)
	}
}

func (r Route) validateTopics(f *faults, at string, options client.Settings) {
	if len(r.Topics) == 0 {
		f.addf("%sTopics is empty, want at least one topic", at)
	}
	for i, topic := range r.Topics {
		if !options.Regex {
			if err := records.CheckTopic(topic); err != nil {
				f.addf("%sTopics[%d], %q, %v", at, i, topic, err)
			}
		} else if _, err := regexp.Compile(topic); err != nil {
			f.addf("%sTopics[%d] is %q, want a pattern under kgo.ConsumeRegex: %v", at, i, topic, err)
		}
	}
}

// validateDeadLetters checks the dead-letter topic of the route at index i. Another
// route may consume it, unless a record could then go round for ever.
func (rs *routing) validateDeadLetters(f *faults, i int, at string, options client.Settings) {
	first := rs.list[i].DeadLetterTopic
	if first == "" {
		return
	}
	if err := records.CheckTopic(first); err != nil {
		f.addf("%sDeadLetterTopic, %q, %v", at, first, err)
		return
	}
	topic := first
	for range rs.list {
		next, consumed := rs.find(topic)
		excluded := slices.ContainsFunc(options.Excluded, func(pattern string) bool {
			ok, _ := regexp.MatchString(pattern, topic)
			return ok
		})
		switch {
		case topic == "" || !consumed || excluded:
			return
		case next == i && topic == first:
			f.addf("%sDeadLetterTopic is %q, want a topic that Config.%[1]sTopics does not consume", at, first)
			return
		case next == i:
			f.addf("%sDeadLetterTopic is %q, whose dead letters come back through %q, want no circle", at, first, topic)
			return
		}
		topic = rs.list[next].DeadLetterTopic
	}
}
