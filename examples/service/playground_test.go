package main

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestPlaygroundsKeyGetsStuckAndCanBeMended(t *testing.T) {
	service := exampletest.Start(t, run, nil, anyPort)
	post := func(path string, form url.Values) int {
		resp, err := http.PostForm(service.Await(`url=(http://127\.0\.0\.1:\d+)\n`)[1]+path, form)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		return resp.StatusCode
	}
	type lane struct {
		Key, Topic        string
		Partition, Offset int
		LastError         string `json:"last_error"`
	}
	stuck := func() (found lane, ok bool) {
		var report struct{ Lanes []lane }
		if _, body := get(t, service, "/status?format=json"); json.Unmarshal([]byte(body), &report) != nil {
			t.Fatalf("/status gave %q", body)
		}
		for _, l := range report.Lanes {
			if l.Key == brokenCustomer && strings.Contains(l.LastError, "403") {
				return l, true
			}
		}
		return found, false
	}
	var l lane
	exampletest.Eventually(t, "the stuck key", func() (ok bool) { l, ok = stuck(); return ok })
	if status, body := get(t, service, "/readyz"); status != http.StatusOK {
		t.Errorf("/readyz gave %d %s", status, body)
	}

	if status := post("/playground", url.Values{"scene": {"fine"}}); status != http.StatusBadRequest {
		t.Errorf("an unknown scene gave %d", status)
	}
	post("/playground", url.Values{"scene": {" Well"}})
	retry := url.Values{"do": {"retry"}, "topic": {l.Topic}, "partition": {strconv.Itoa(l.Partition)}, "offset": {strconv.Itoa(l.Offset)}}
	if status := post("/status", retry); status != http.StatusOK && status != http.StatusConflict { // its own retry may have come first
		t.Errorf("the retry gave %d", status)
	}
	exampletest.Eventually(t, "the cure", func() bool { _, ok := stuck(); return !ok })
}
