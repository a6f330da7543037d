package client

import "github.com/twmb/franz-go/pkg/kgo"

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
