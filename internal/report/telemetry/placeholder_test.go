package telemetry

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric/noop"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/internal/engine"
)

// placeholder is read before any test can set the global provider.
var placeholder = otel.GetTracerProvider()

func TestSpansCostNothingUntilTheGlobalProviderIsSet(t *testing.T) {
	otel.SetTracerProvider(placeholder) // for a repeated run
	telemetry := New(Config{TracerProvider: placeholder, MeterProvider: noop.NewMeterProvider(), Propagator: propagation.TraceContext{}})
	call := &engine.Call{Records: []*kgo.Record{{Topic: "orders"}}}
	if _, span := telemetry.StartRecord(t.Context(), call); span != nil {
		t.Error("a span was started without a provider: OpenTelemetry's placeholder is no longer recognized")
	}

	otel.SetTracerProvider(trace.NewTracerProvider())
	if _, span := telemetry.StartRecord(t.Context(), call); span == nil || !span.IsRecording() {
		t.Error("no span is recorded after the global provider was set")
	}
}
