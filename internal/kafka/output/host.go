package output

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/outbox"
	"github.com/sluice/sluice/internal/report/telemetry"
)

// host is the outbox.Host of a real consumer.
type host struct {
	cfg   Config
	fail  func(error) bool
	spans map[*engine.DeadLetter]trace.Span
}

func newHost(cfg Config, fail func(error) bool) *host {
	return &host{cfg: cfg, fail: fail, spans: map[*engine.DeadLetter]trace.Span{}}
}

func (h *host) Update(f func(*engine.Engine, time.Duration)) { h.cfg.Update(f) }

func (h *host) Fail(err error) bool { return h.fail(err) }

func (h *host) Oversize(r *kgo.Record, limit int) error { return h.cfg.Sizes.oversize(r, limit) }

func (h *host) Letter(d *engine.DeadLetter) *kgo.Record {
	letter := deadLetter(d, h.cfg.Group)
	if span := h.cfg.Telemetry.StartDeadLetter(d.Failure.Trace, letter); span != nil {
		h.spans[d] = span
	}
	return letter
}

func (h *host) Ended(d *engine.DeadLetter, err error) {
	span := h.spans[d]
	delete(h.spans, d)
	switch {
	case err == nil:
		h.cfg.Telemetry.DeadLettered(d.Source.Topic)
		telemetry.End(span, telemetry.Success, "")
	case errors.Is(err, outbox.ErrDropped):
		telemetry.End(span, telemetry.Cancelled, err.Error())
	default:
		telemetry.End(span, telemetry.Permanent, err.Error())
	}
}

// markNoPartition wraps outbox.ErrNoPartition around the client's error for a
// partitioner's choice that is out of range. kgo has no value or type for that
// error, so this is the one place that reads an error's text. A test fails if
// kgo rewords it.
func markNoPartition(err error) error {
	if err != nil && strings.Contains(err.Error(), "invalid record partitioning choice") {
		return fmt.Errorf("%w: %w", outbox.ErrNoPartition, err)
	}
	return err
}
