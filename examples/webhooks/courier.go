package main

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/answer"
	"github.com/sluice/sluice/parallel"
)

// maxRetryAfter bounds how long one answer can hold a tenant's events.
const maxRetryAfter = time.Hour

// courier posts events to their tenants.
type courier struct {
	tenants tenants
	client  *http.Client
}

func newClient() *http.Client {
	return &http.Client{
		// A redirect can turn the POST into a GET, whose success would lose the event.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (c courier) deliver(ctx context.Context, r *kgo.Record) error {
	to, known := c.tenants[tenantOf(r)]
	if !known {
		// Not permanent: the tenant may be new, and come with the next deploy.
		return errors.New("the record's header names no known tenant")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL, bytes.NewReader(r.Value))
	if err != nil {
		return err
	}
	// The id stays the same through retries, crashes and a redrive of the dead letter.
	origin, written := parallel.Origin(r)
	id := fmt.Sprintf("%s/%d/%d/%d", origin.Topic, origin.Partition, origin.Offset, written.UnixMilli())
	now := strconv.FormatInt(time.Now().Unix(), 10)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", now)
	req.Header.Set("Webhook-Signature", sign(to.Secret, id, now, r.Value))

	resp, err := c.client.Do(req)
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // without the URL, which may hold a token
		}
		return fmt.Errorf("call the endpoint: %w", err)
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, 64<<10) // only so that the connection can be used again
	return answer.Judge(resp, "the endpoint", maxRetryAfter)
}

func sign(secret, id, timestamp string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(secret))
	fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}
