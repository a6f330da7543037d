package client

import (
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
)

// Producers starts clients that write as the group's does, and consume nothing. It
// must be a hook of the group's client. It is safe for concurrent use.
type Producers struct {
	options func() []kgo.Opt

	mu    sync.Mutex // guards the rest; takes no other lock
	rack  string
	seeds []string
	// connected counts the open connections of the group's client, by address.
	connected map[string]int
}

// NewProducers takes the options of the group's client.
func NewProducers(options []kgo.Opt) *Producers {
	return &Producers{options: sync.OnceValue(func() []kgo.Opt { return forWriting(options) }), connected: map[string]int{}}
}

// New returns a client with hook added. It starts from the brokers that the group's
// client talks to and from the user's seeds, since either may be gone when it needs them.
func (p *Producers) New(hook kgo.HookBrokerWrite) (*kgo.Client, error) {
	p.mu.Lock()
	seeds, rack := append(slices.Collect(maps.Keys(p.connected)), p.seeds...), p.rack
	p.mu.Unlock()
	return kgo.NewClient(slices.Concat(p.options(), []kgo.Opt{
		kgo.WithHooks(hook), kgo.Rack(rack), kgo.SeedBrokers(seeds...),
		kgo.FetchMaxBytes(1),       // unused, but it must lie below the limit on responses
		kgo.DisableClientMetrics(), // closing would wait to push them
	})...)
}

// OnNewClient implements kgo.HookNewClient. The rack is a consumer's option that a
// partitioner may read too.
func (p *Producers) OnNewClient(cl *kgo.Client) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rack, p.seeds = value[string](cl, kgo.Rack), value[[]string](cl, kgo.SeedBrokers)
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (p *Producers) OnBrokerConnect(broker kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	if err == nil {
		p.count(broker, 1)
	}
}

// OnBrokerDisconnect implements kgo.HookBrokerDisconnect.
func (p *Producers) OnBrokerDisconnect(broker kgo.BrokerMetadata, _ net.Conn) { p.count(broker, -1) }

func (p *Producers) count(broker kgo.BrokerMetadata, change int) {
	address := net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port)))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.connected[address] += change; p.connected[address] <= 0 {
		delete(p.connected, address)
	}
}

// forWriting returns options without those of a consumer, and with hooks and logins
// made fit to share. kgo shows what an option holds only through a client. One that is
// not valid alone holds neither.
func forWriting(options []kgo.Opt) (kept []kgo.Opt) {
	for _, option := range options {
		switch option.(type) {
		case kgo.ConsumerOpt, kgo.GroupOpt:
			continue
		}
		if cl, err := inert([]kgo.Opt{option}); err == nil {
			if hooks := value[[]kgo.Hook](cl, kgo.WithHooks); len(hooks) > 1 { // the first is inert's own
				option = kgo.WithHooks(writingHooks(hooks)...)
			} else if logins := sharedLogins(cl); len(logins) > 0 {
				option = kgo.SASL(logins...)
			}
		}
		kept = append(kept, option)
	}
	return kept
}

// sharedLogins returns the SASL mechanisms of cl for another client, which would
// otherwise close them when it closes.
func sharedLogins(cl *kgo.Client) (shared []sasl.Mechanism) {
	for _, login := range value[[]sasl.Mechanism](cl, kgo.SASL) {
		shared = append(shared, struct{ sasl.Mechanism }{login})
	}
	return shared
}
