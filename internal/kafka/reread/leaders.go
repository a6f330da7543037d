package reread

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/group"
)

// leaders knows where to send a read. It asks through the consuming client, which
// follows the cluster as it changes. The second client looks nothing up itself, since
// every broker that it knows may be gone by the time of its next read.
type leaders struct {
	member *group.Member
	// second has connections of its own. On the consuming client's, a fetch would
	// wait behind a long poll.
	second *kgo.Client

	mu     sync.Mutex // guards the rest
	topics map[string]group.Topic
	// seeds are those of second: the address of each leader so far. Each keeps its place.
	seeds []string
}

// leader is the broker that leads a partition, with what a request to it must name.
type leader struct {
	broker  *kgo.Broker
	epoch   int32
	topicID [16]byte
}

func newLeaders(member *group.Member, second *kgo.Client) *leaders {
	return &leaders{member: member, second: second, topics: map[string]group.Topic{}}
}

// find returns a partition's leader, and whether that comes from an earlier lookup.
func (ls *leaders) find(ctx context.Context, tp engine.TopicPartition) (l leader, remembered bool, err error) {
	ls.mu.Lock()
	topic := ls.topics[tp.Topic]
	ls.mu.Unlock()
	if remembered = topic.Leaders[tp.Partition].Address != ""; !remembered {
		found, err := ls.member.Topics(ctx, []string{tp.Topic})
		topic = found[tp.Topic]
		if err := cmp.Or(err, topic.Err); err != nil {
			return leader{}, false, err
		}
	}
	led := topic.Leaders[tp.Partition]
	if led.Address == "" {
		return leader{}, false, kerr.LeaderNotAvailable
	}

	ls.mu.Lock()
	defer ls.mu.Unlock()
	if !remembered {
		ls.topics[tp.Topic] = topic
	}
	if !slices.Contains(ls.seeds, led.Address) {
		if err := ls.addSeeds(topic); err != nil {
			return leader{}, false, err
		}
	}
	return leader{ls.second.SeedBrokers()[slices.Index(ls.seeds, led.Address)], led.Epoch, topic.ID}, remembered, nil
}

// addSeeds adds all of a topic's leaders at once, since each change ends the reads
// that are under way.
func (ls *leaders) addSeeds(topic group.Topic) error {
	seeds := slices.Clone(ls.seeds)
	for _, l := range topic.Leaders {
		if l.Address != "" && !slices.Contains(seeds, l.Address) {
			seeds = append(seeds, l.Address)
		}
	}
	err := ls.second.UpdateSeedBrokers(seeds...)
	if err == nil {
		ls.seeds = seeds
	}
	return err
}

// forget has the next find look the topic up again.
func (ls *leaders) forget(topic string) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.topics, topic)
}
