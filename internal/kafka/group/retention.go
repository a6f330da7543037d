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

// Retention is how a topic loses its old records.
type Retention struct {
	engine.Retention
	// Setting is the one of the topic's that gives Time.
	Setting string
}

// Retention looks up how a topic loses its old records. It needs the
// DescribeConfigs permission on the topic.
func (m *Member) Retention(ctx context.Context, topic string) (Retention, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic, ConfigNames: []string{"cleanup.policy", "retention.ms", "delete.retention.ms"},
	}}
	resp, err := req.RequestWith(ctx, m.client)
	if err != nil {
		return Retention{}, err
	}
	if len(resp.Resources) == 0 {
		return Retention{}, errUnanswered
	}
	configs := map[string]string{}
	for _, c := range resp.Resources[0].Configs {
		if c.Value != nil {
			configs[c.Name] = *c.Value
		}
	}
	policy := configs["cleanup.policy"]
	r := Retention{Retention: engine.Retention{Compacted: strings.Contains(policy, "compact")}}
	// Compaction removes a tombstone in the end, although it is its key's last record.
	for _, limit := range []struct{ policy, setting string }{{"delete", "retention.ms"}, {"compact", "delete.retention.ms"}} {
		// A negative time keeps records for ever, and so in effect does one of centuries.
		ms, err := strconv.ParseInt(configs[limit.setting], 10, 44)
		keeps := time.Duration(max(ms, 1)) * time.Millisecond
		if err == nil && ms >= 0 && strings.Contains(policy, limit.policy) && (r.Time == 0 || keeps < r.Time) {
			r.Time, r.Setting = keeps, limit.setting
		}
	}
	return r, kerr.ErrorForCode(resp.Resources[0].ErrorCode)
}
