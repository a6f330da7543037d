package client

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Producer returns a client that writes as one with those options does, and
// consumes nothing.
func Producer(options []kgo.Opt) (*kgo.Client, error) {
	var kept []kgo.Opt
	for _, option := range options {
		switch option.(type) {
		case kgo.ConsumerOpt, kgo.GroupOpt:
		default:
			if hooks := hooksOf(option); len(hooks) > 0 {
				option = kgo.WithHooks(writingHooks(hooks)...)
			}
			kept = append(kept, option)
		}
	}
	return kgo.NewClient(append(kept,
		kgo.FetchMaxBytes(1),       // unused, but it must lie below the limit on responses
		kgo.DisableClientMetrics(), // closing would wait to push them
	)...)
}

// hooksOf returns the hooks that an option adds. One that is not valid alone adds none.
func hooksOf(option kgo.Opt) []kgo.Hook {
	cl, err := inert([]kgo.Opt{option})
	if err != nil {
		return nil
	}
	return slices.DeleteFunc(value[[]kgo.Hook](cl, kgo.WithHooks), func(hook kgo.Hook) bool {
		_, own := hook.(stopper)
		return own
	})
}

// writingHooks returns the parts of hooks that see connections and writes. They are
// not told that a client opens or closes, since some, such as kprom's, can serve only one.
func writingHooks(hooks []kgo.Hook) (parts []kgo.Hook) {
	for _, hook := range hooks {
		if h, ok := hook.(kgo.HookBrokerConnect); ok {
			parts = append(parts, struct{ kgo.HookBrokerConnect }{h})
		}
		if h, ok := hook.(kgo.HookBrokerDisconnect); ok {
			parts = append(parts, struct{ kgo.HookBrokerDisconnect }{h})
		}
		if h, ok := hook.(kgo.HookBrokerWrite); ok {
			parts = append(parts, struct{ kgo.HookBrokerWrite }{h})
		}
		if h, ok := hook.(kgo.HookBrokerRead); ok {
			parts = append(parts, struct{ kgo.HookBrokerRead }{h})
		}
		if h, ok := hook.(kgo.HookBrokerE2E); ok {
			parts = append(parts, struct{ kgo.HookBrokerE2E }{h})
		}
		if h, ok := hook.(kgo.HookBrokerThrottle); ok {
			parts = append(parts, struct{ kgo.HookBrokerThrottle }{h})
		}
		if h, ok := hook.(kgo.HookProduceBatchWritten); ok {
			parts = append(parts, struct{ kgo.HookProduceBatchWritten }{h})
		}
		if h, ok := hook.(kgo.HookProduceRecordBuffered); ok {
			parts = append(parts, struct{ kgo.HookProduceRecordBuffered }{h})
		}
		if h, ok := hook.(kgo.HookProduceRecordPartitioned); ok {
			parts = append(parts, struct {
				kgo.HookProduceRecordPartitioned
			}{h})
		}
		if h, ok := hook.(kgo.HookProduceRecordUnbuffered); ok {
			parts = append(parts, struct {
				kgo.HookProduceRecordUnbuffered
			}{h})
		}
	}
	return parts
}
