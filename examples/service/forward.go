package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/sluice/sluice/examples/internal/answer"
	"github.com/sluice/sluice/parallel"
)

// maxRetryAfter bounds how long one answer can hold a lane.
const maxRetryAfter = 5 * time.Minute

// forwarder is the service's own work: it posts each record's value to an API.
type forwarder struct {
	target string
	client *http.Client
}

func newForwarder(target string, concurrency int, opts ...otelhttp.Option) forwarder {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	// With the default of 2 per host, most calls would open a new connection.
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = concurrency, concurrency
	return forwarder{target: target, client: &http.Client{
		Transport: otelhttp.NewTransport(transport, opts...),
		// A redirect can turn the POST into a GET, whose success would lose the record.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

func (f forwarder) handle(ctx context.Context, r *kgo.Record) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, f.target, bytes.NewReader(r.Value))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	// A record comes again after a timeout or a crash. This lets the API tell.
	req.Header.Set("Idempotency-Key", fmt.Sprintf("%s/%d/%d/%d", r.Topic, r.Partition, r.Offset, r.Timestamp.UnixMilli()))
	resp, err := f.client.Do(req)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // without the URL, which may hold a token
		}
		return fmt.Errorf("call the API: %w", err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // only so that the connection can be used again
	err = answer.Judge(resp, "the API", maxRetryAfter)
	if resp.StatusCode == http.StatusServiceUnavailable && resp.Header.Get("Retry-After") == "" {
		return parallel.Overloaded(err) // every record goes to this one API, so all should slow down
	}
	return err
}
