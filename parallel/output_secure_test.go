package parallel_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"github.com/twmb/franz-go/plugin/kotel"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/parallel"
)

// An output topic that is created again makes sluice write through a new client.
func TestANewWritingClientKeepsTLSTheLoginAndKotel(t *testing.T) {
	// Package httptest has a certificate for the loopback address.
	server := httptest.NewTLSServer(nil)
	server.Close()
	trust := server.Client().Transport.(*http.Transport).TLSClientConfig

	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		t.Parallel()
		k := startCluster(t, 1, nil,
			[]kfake.Opt{kfake.TLS(&tls.Config{Certificates: server.TLS.Certificates}), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "ann", "secret")},
			[]kgo.Opt{kgo.DialTLSConfig(trust), kgo.SASL(scram.Auth{User: "ann", Pass: "secret"}.AsSha256Mechanism())})
		tr, reader := newTracing(), sdkmetric.NewManualReader()
		meter := kotel.NewMeter(kotel.MeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		m := k.start(tr.in(parallel.Config{Handler: emitReceipt, TransactionalIDPrefix: prefix}), tr.kotelHooks(), kgo.WithHooks(meter))

		// On a busy machine a new client's first write outlasts the trial of its topic. It is
		// then aborted and made again, and kotel counts both.
		logged := 0
		for i, input := range spelled("ab") {
			must(t, k.DeleteTopic(outTopic))
			k.addTopics(outTopic)
			origin := tr.produce(k, input)[0]
			k.awaitCommit(0, int64(i+1))
			receipts := k.contents(outTopic)
			wantSame(t, "receipts", valuesOf(receipts), string(receiptFor(input).Value))
			logged += len(k.contentsAt(kgo.ReadUncommitted(), outTopic))

			carried, parent := trace.SpanContextFromContext(tr.carriedBy(receipts[0])), ""
			for _, span := range tr.Ended() {
				if span.SpanContext().SpanID() == carried.SpanID() {
					parent = span.Name()
				}
			}
			wantIs(t, "the receipt's trace", carried.TraceID(), origin.TraceID())
			wantIs(t, "the span that it names", parent, outTopic+" publish")
		}
		must(t, m.stop())

		var metrics metricdata.ResourceMetrics
		must(t, reader.Collect(t.Context(), &metrics))
		written := int64(0)
		for _, metric := range metrics.ScopeMetrics[0].Metrics {
			if metric.Name == "messaging.kafka.produce_records.count" {
				for _, point := range metric.Data.(metricdata.Sum[int64]).DataPoints {
					written += point.Value
				}
			}
		}
		wantIs(t, "the records that kotel counted", written, int64(logged))
	})
}
