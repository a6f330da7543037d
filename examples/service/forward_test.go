package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestAnswerDecidesWhatBecomesOfTheRecord(t *testing.T) {
	for _, c := range []struct {
		status            int
		retryAfter        string
		failed, permanent bool
		wait              time.Duration
	}{
		{status: 204},
		{status: 422, failed: true, permanent: true},
		{status: 401, failed: true},
		{status: 302, failed: true},
		{status: 500, failed: true},
		{status: 429, failed: true},
		{status: 429, retryAfter: "0", failed: true},
		{status: 429, retryAfter: "7", failed: true, wait: 7 * time.Second},
		{status: 503, retryAfter: time.Now().Add(time.Hour).UTC().Format(http.TimeFormat), failed: true, wait: maxRetryAfter},
	} {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/moved" {
				w.Header().Set("Location", "/moved")
				w.Header().Set("Retry-After", c.retryAfter)
				w.WriteHeader(c.status)
			}
		}))
		err := newForwarder(api.URL, 1).handle(t.Context(), &kgo.Record{})
		api.Close()
		if wait, _ := parallel.RetryDelay(err); (err != nil) != c.failed || parallel.IsPermanent(err) != c.permanent || wait != c.wait {
			t.Errorf("%+v: got %v, and a wait of %v", c, err, wait)
		}
	}
}

func TestErrorLeavesOutTheURL(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer api.Close()
	if err := newForwarder(api.URL+"/?token=secret", 1).handle(t.Context(), &kgo.Record{}); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v", err)
	}
}
