package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Acted counts an operator's action. refusal says why it did nothing, or is nil.
func (t *Telemetry) Acted(action string, refusal error) {
	outcome := Success
	if refusal != nil {
		outcome = Error
	}
	t.actions.Add(context.Background(), 1, metric.WithAttributes(t.group, attribute.String("sluice.action", action), outcomeKey.String(outcome.String())))
}
