package status_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

func TestThePageShowsEachRoute(t *testing.T) {
	handle := func(context.Context, *kgo.Record) error { return nil }
	c, err := parallel.New(parallel.Config{Group: "shop", Routes: []parallel.Route{
		{Topics: []string{"orders", "refunds"}, Handler: handle, Weight: 37},
		{Topics: []string{"<b>mail"}, Handler: handle, Limits: []parallel.Limit{{Name: "smtp", Calls: 2}}},
	}}, kgo.SeedBrokers("localhost:1"), kgo.ConsumeRegex()) // it is not run, so it dials nothing
	must(t, err)
	page := httptest.NewRecorder()
	status.Handler(c, status.Options{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/?list=routes", nil))
	for _, want := range []string{">orders, refunds</th>", ">37<", ">&lt;b&gt;mail</th>", "of &lt;b&gt;mail"} {
		if !strings.Contains(page.Body.String(), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
