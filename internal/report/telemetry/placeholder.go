package telemetry

import (
	"reflect"

	"go.opentelemetry.io/otel/trace"
)

// isPlaceholder reports whether provider is what otel.GetTracerProvider returns
// until the program sets one. Its spans record nothing, and still cost more than
// the rest of a record's path.
//
// OpenTelemetry's API cannot be asked this, so the answer goes by the package of
// the provider's type. If that package moves, the answer is false: spans stay
// right, calls get slower, and a test fails.
func isPlaceholder(provider trace.TracerProvider) bool {
	kind := reflect.TypeOf(provider)
	return kind.Kind() == reflect.Pointer && kind.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global"
}
