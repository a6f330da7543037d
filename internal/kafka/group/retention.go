package group

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/engine"
)

// Retention looks up how a topic loses its old records. It needs the
// DescribeConfigs permission on the topic.
func (m *Member) Retention(ctx context.Context, topic string) (engine.Retention, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"cleanup.policy", "retention.ms"},
	}}
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return engine.Retention{}, err
	}
	if len(resp.Resources) == 0 {
		return engine.Retention{}, errUnanswered
	}
	configs := map[string]string{}
	for _, c := range resp.Resources[0].Configs {
		if c.Value != nil {
			configs[c.Name] = *c.Value
		}
	}
	policy := configs["cleanup.policy"]
	r := engine.Retention{Compacted: strings.Contains(policy, "compact")}
	// A negative time keeps records for ever, and so in effect does one of centuries.
	if ms, err := strconv.ParseInt(configs["retention.ms"], 10, 44); err == nil && ms > 0 && strings.Contains(policy, "delete") {
		r.Time = time.Duration(ms) * time.Millisecond
	}
	return r, kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}
