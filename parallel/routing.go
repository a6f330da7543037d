package parallel

import (
	"regexp"
	"slices"
	"time"
)

// routing is a Config's routes with their defaults, and says which one a topic has.
// A Config without Routes is one route. It does not change after New.
type routing struct {
	list []Route
	// A topic has the route of its name or else, under kgo.ConsumeRegex, that of the
	// first pattern that matches.
	byName   map[string]int
	patterns []pattern
}

type pattern struct {
	*regexp.Regexp
	route int
}

func newRouting(c Config, regex bool) *routing {
	rs := &routing{list: slices.Clone(c.Routes), byName: map[string]int{}}
	if len(rs.list) == 0 {
		rs.list = []Route{c.ownRoute()}
	}
	for i := range rs.list {
		rs.list[i] = rs.list[i].withDefaults()
		for _, topic := range rs.list[i].Topics {
			if !regex {
				rs.byName[topic] = i
			} else if compiled, err := regexp.Compile(topic); err == nil { // validate reports the others
				rs.patterns = append(rs.patterns, pattern{compiled, i})
			}
		}
	}
	return rs
}

// find returns the index of a topic's route, if it has one.
func (rs *routing) find(topic string) (index int, found bool) {
	for _, p := range rs.patterns {
		if p.MatchString(topic) {
			return p.route, true
		}
	}
	index, found = rs.byName[topic]
	return index, found
}

// indexOf returns the index of a consumed topic's route.
func (rs *routing) indexOf(topic string) int {
	if len(rs.list) == 1 {
		return 0
	}
	index, _ := rs.find(topic)
	return index
}

// topics lists what the routes consume.
func (rs *routing) topics() (all []string) {
	for _, r := range rs.list {
		all = append(all, r.Topics...)
	}
	return all
}

func (rs *routing) deadLetterTopics() (all []string) {
	for _, r := range rs.list {
		if r.DeadLetterTopic != "" && !slices.Contains(all, r.DeadLetterTopic) {
			all = append(all, r.DeadLetterTopic)
		}
	}
	return all
}

func (rs *routing) longestTimeout() (longest time.Duration) {
	for _, r := range rs.list {
		longest = max(longest, r.HandlerTimeout)
	}
	return longest
}

// routes is the running form of a routing: all has a route for each of its list.
type routes struct {
	*routing
	all []*route
}

func (rs routes) of(topic string) *route { return rs.all[rs.indexOf(topic)] }
