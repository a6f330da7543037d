package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

const (
	badKey   = "<b>ann\x1b\xff\u202e"
	badError = "</div><script>alert(1)</script>\x00\u202e"
	head     = "topic=orders&partition=0&offset=0"
)

// withBadKey has three records of badKey on the last partition, which fail for good until it is mended.
func withBadKey(t *testing.T, partitions int32, test func(*testing.T, *service)) {
	withService(t, partitions, func(t *testing.T, s *service) {
		for _, key := range []string{badKey, badKey, "bob", badKey} {
			s.write(partitions-1, key, 1)
		}
		s.start(parallel.Config{
			Limits: []parallel.Limit{{Name: "the <API>", Rate: 2500, Burst: 10}},
			Handler: func(_ context.Context, r *kgo.Record) error {
				if string(r.Key) == badKey && !s.mended.Load() {
					return parallel.Permanent(errors.New(badError))
				}
				return nil
			},
		})
		test(t, s)
	})
}

func TestByDefaultItIsReadOnlyAndShowsNoKeys(t *testing.T) {
	withBadKey(t, 1, func(t *testing.T, s *service) {
		var opts status.Options
		all := s.ask(opts, get("?confirm=skip&"+head), 200, "Only this member", "The lane at offset 0 of orders/0 has been failing", "failed for good") +
			s.ask(opts, get("?list=routes"), 200, "the &lt;API&gt;", ">2500<") +
			s.ask(opts, get("?list=errors"), 200) + s.ask(opts, get("?list=partitions"), 200) + s.ask(opts, get("?list=findings"), 200) +
			s.ask(opts, get("?format=json"), 200, `"behind":2`, `"remaining":3`, `"level":"act"`)
		for _, secret := range []string{"ann\\", `<form method="post"`, `name="confirm"`, `"key":`} {
			if strings.Contains(all, secret) {
				t.Errorf("it shows %q", secret)
			}
		}
		s.ask(opts, get("?q=ann"), 200, "None found") // or a search would give a key away
		s.ask(opts, post("do=skip&"+head), 405, "read-only")
		if s.Stats().Skipped != 0 {
			t.Error("the record was skipped")
		}
	})
}

func TestKeysErrorsAndSearchesStayText(t *testing.T) {
	withBadKey(t, 1, func(t *testing.T, s *service) {
		for _, query := range []string{"", "?confirm=skip&" + head, "?list=errors", "?list=findings", `?q="><script>alert(1)&error="><b>ann`} {
			page := s.ask(everything, get(query), 200, `&lt;b&gt;ann\x1b\xff\u202e`, `&lt;script&gt;alert(1)&lt;/script&gt;\x00\u202e`)
			if strings.Contains(page, "<script>alert") || strings.Contains(page, "<b>ann") || strings.ContainsAny(page, "\x00\x1b\u202e") {
				t.Errorf("the page holds raw text:\n%s", page)
			}
		}
		r := get("")
		r.Header.Set("Accept", "application/json")
		var data struct{ Lanes []struct{ Key string } }
		must(t, json.Unmarshal([]byte(s.ask(everything, r, 200)), &data))
		if data.Lanes[0].Key != `"<b>ann\x1b\xff\u202e"` {
			t.Errorf("the JSON holds %+v", data)
		}
	})
}

func TestActionsNeedAPostFromThePageItself(t *testing.T) {
	withBadKey(t, 1, func(t *testing.T, s *service) {
		s.ask(everything, get("?do=skip&"+head), 200)
		put, foreign := post("do=skip&"+head), post("do=skip&"+head)
		put.Method = http.MethodPut
		foreign.Header.Set("Sec-Fetch-Site", "cross-site")
		s.ask(everything, put, 405)
		s.ask(everything, foreign, 403)
		for form, cause := range map[string]string{
			"do=skip&topic=orders&partition=0": "offset is", "do=skip&offset=0&partition=0": "no topic", "do=skip&topic=orders&partition=4294967296&offset=0": "partition is",
			"do=skip-lane&end=9&" + head: "lane is", "do=skip-lane&lane=9&" + head: "end is", "do=drop": "want retry", "do=pause&topic=orders": "partition is",
			"do=concurrency&concurrency=0": "press Pause", "do=concurrency&concurrency=many": "whole number", "do=concurrency&concurrency=2147483647": "more than a member can have",
		} {
			s.ask(everything, post(form), 400, cause)
		}
		s.ask(everything, post("do=pause&topic=orders&partition=9"), 409, "does not own")
		s.ask(everything, get("?list=keys"), 400, "want one of")
		s.ask(everything, get("?page=last"), 400, "page is")
		if stats := s.Stats(); stats.Skipped != 0 || stats.Paused {
			t.Error("a refused request changed something")
		}
	})
}

func TestAStalePageSkipsNothing(t *testing.T) {
	withBadKey(t, 1, func(_ *testing.T, s *service) {
		s.ask(everything, get("?confirm=skip&"+head), 200, "Skip 1 record", "Skip all 3 records", "There is no dead-letter topic")
		s.ask(everything, post("do=skip&"+head), 200, "Skipped 1 record at offset 0 of orders/0.")
		time.Sleep(time.Second)
		s.ask(everything, post("do=skip&"+head), 409, "not the first unfinished")
		s.ask(everything, post("do=skip-lane&"+head), 409, "not the first unfinished")
		s.ask(everything, get("?confirm=skip&"+head), 409, "no longer stuck")
		s.ask(everything, post("do=skip-lane&topic=orders&partition=0&offset=1"), 200, "Skipped 2 records", "All is well.")
	})
}

func TestRetryPauseAndConcurrency(t *testing.T) {
	withBadKey(t, 1, func(_ *testing.T, s *service) {
		s.mended.Store(true)
		s.ask(everything, post("do=retry&"+head), 200)
		time.Sleep(time.Second)
		s.ask(everything, post("do=pause"), 200, "Paused.")
		s.ask(everything, post("do=pause"), 200, "Paused.")
		s.ask(everything, post("do=resume"), 200, "All is well.")
		s.ask(everything, post("do=pause&topic=orders&partition=0"), 200, "1 partition is paused")
		s.ask(everything, post("do=resume&topic=orders&partition=0"), 200, "All is well.")
		s.ask(everything, post("do=concurrency&concurrency=+7+"), 200, "</b> of 7")
	})
}

func TestManyPartitionsComeWorstFirstOnShortPages(t *testing.T) {
	withBadKey(t, 260, func(t *testing.T, s *service) {
		page := s.ask(everything, get("?list=partitions"), 200, "1–25 of 260")
		if rows := strings.Split(page, `<tr id="partition/`)[1:]; len(rows) != 25 || !strings.HasPrefix(rows[0], "orders/259") {
			t.Errorf("the page has %d rows, the first of them %.12s", len(rows), rows[0])
		}
		s.ask(everything, get("?list=Partitions&page=999"), 200, "251–260 of 260", "orders/258")
		s.ask(everything, get("?list=partitions&q=ORDERS/25"), 200, "1–11 of 11 found")
	})
}

func TestOneMoreStuckKeyCanBeFoundAmongMany(t *testing.T) {
	withService(t, 1, func(t *testing.T, s *service) {
		s.start(parallel.Config{DisableBreaker: true, Backoff: func(int, error) time.Duration { return time.Hour }, Handler: func(_ context.Context, r *kgo.Record) error {
			switch key := string(r.Key); {
			case key == "Acme":
				return errors.New("the card has expired")
			case key != "sound":
				return errors.New("no answer for " + key)
			}
			return nil
		}})
		s.write(0, "user-#", 130)
		time.Sleep(time.Second)
		s.write(0, "Acme", 7)
		s.trickle(12, "sound", 1)

		page := s.ask(everything, get(""), 200, "131 lanes are stuck", "the latest is the lane of “Acme”", `<table id="errors">`, ">130<", "the card has expired")
		groups := regexp.MustCompile(`href="(\?list=lanes)&amp;(error=\w+)"`).FindAllStringSubmatch(page, -1)
		if len(groups) != 2 || strings.Index(page, `id="pause"`) > strings.Index(page, `id="summary"`) {
			t.Fatalf("want the controls on top, and two groups:\n%s", page)
		}
		s.ask(everything, get(groups[0][1]+"&"+groups[0][2]+"&page=6"), 200, "126–130 of 130 found")
		for _, query := range []string{groups[1][1] + "&" + groups[1][2], "?q=+acme+", "?q=expired+CARD", "?q=offset+130"} {
			s.ask(everything, get(query), 200, "1–1 of 1 found", ">Acme</code>")
		}
		s.ask(everything, get("?format=json"), 200, `"more_lanes":true`, `"lanes":130`)
		s.ask(everything, get("?format=json&page=2"), 200, `"more_lanes":false`, `"key":"Acme"`)
	})
}
