package client

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// MayDowngrade reports whether the member can go from a cooperative round of its
// group to an eager one, which happens when a member with only eager balancers joins.
//
// That round gives the member's partitions away at once, and kgo revokes them
// only afterwards, in a generation whose commits the broker accepts.
func (s Settings) MayDowngrade() bool {
	eager := func(b kgo.GroupBalancer) bool { return !b.IsCooperative() }
	return slices.ContainsFunc(s.Balancers, eager) && slices.ContainsFunc(s.Balancers, kgo.GroupBalancer.IsCooperative)
}

// OnEagerRound returns options that call assigned as soon as an eager round has
// assigned partitions, if a downgrade is possible.
func (s Settings) OnEagerRound(assigned func()) []kgo.Opt {
	if !s.MayDowngrade() {
		return nil
	}
	balancers := slices.Clone(s.Balancers)
	for i, b := range balancers {
		// kgo chooses KIP-848 by the first balancer's type.
		if !b.IsCooperative() && (i > 0 || !s.ServerSide) {
			balancers[i] = watchedBalancer{b, assigned}
		}
	}
	return []kgo.Opt{kgo.Balancers(balancers...)}
}

type watchedBalancer struct {
	kgo.GroupBalancer
	assigned func()
}

func (b watchedBalancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	b.assigned()
	return b.GroupBalancer.ParseSyncAssignment(assignment)
}
