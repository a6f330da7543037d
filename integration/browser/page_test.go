//go:build integration

package browser

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

const markup = `<img src="data:," onerror="document.title='broken'">`

// service is a consumer with its page. Keys that begin with "bad" fail until it is mended.
type service struct {
	*parallel.Consumer
	t            *testing.T
	url          string
	client       *kgo.Client
	mended, away atomic.Bool
}

// newService has no tenants if tenantHeader is empty.
func newService(t *testing.T, tenantHeader string) *service {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(30, "orders"), kfake.SeedTopics(1, "dead"))
	must(t, err)
	t.Cleanup(cluster.Close)
	seeds := kgo.SeedBrokers(cluster.ListenAddrs()...)
	s := &service{t: t}
	s.client, err = kgo.NewClient(seeds, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	t.Cleanup(s.client.Close)
	s.Consumer, err = parallel.New(parallel.Config{
		Group: "mailer", Topics: []string{"orders"}, DeadLetterTopic: "dead", TenantHeader: tenantHeader, Logger: slog.New(slog.DiscardHandler),
		Backoff: func(int, error) time.Duration { return time.Hour },
		Handler: func(_ context.Context, r *kgo.Record) error {
			if strings.HasPrefix(string(r.Key), "bad") && !s.mended.Load() {
				return errors.New(markup + strings.Repeat("unbroken", 30))
			}
			return nil
		},
	}, seeds, kgo.FetchMaxWait(time.Second))
	must(t, err)
	var running sync.WaitGroup
	running.Go(func() {
		if err := s.Run(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)

	page := http.StripPrefix("/ops", status.Handler(s.Consumer, status.Options{ShowKeys: true, AllowActions: true}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.away.Load() {
			page.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops"
	return s
}

func (s *service) produce(partition int32, keys ...string) {
	for _, key := range keys {
		must(s.t, s.client.ProduceSync(s.t.Context(), &kgo.Record{Topic: "orders", Partition: partition, Key: []byte(key)}).FirstErr())
	}
}

// stuckRow is a selector for the first lane of the partition that has the broken key.
const stuckRow = `tr[id^="lane/orders/7/"]`

func find(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

func TestFromTheAlertToTheCure(t *testing.T) {
	t.Parallel()
	s, b := newService(t, ""), newTab(t)
	b.onDesktop()
	b.do(chromedp.Navigate(s.url + "?list=lanes"))
	b.await(says("summary", "All is well."))

	t.Log("The page follows the consumer, and text stays text.")
	s.produce(7, "bad"+markup, "good", "bad"+markup, "bad"+markup)
	s.produce(3, "bad-2", "bad-2")
	b.await(says("lanes", "bad"+markup) + "&&" + says("lanes", "bad-2") + "&&" + says("remaining", "5"))
	b.want(`!document.querySelector("main img")`)

	t.Log("A refresh keeps the reader's place.")
	b.tabTo("concurrency")
	b.do(chromedp.KeyEvent("17"))
	b.eval(`getSelection().selectAllChildren(document.querySelector("#lanes .error"))`)
	b.refresh()
	b.want(`document.activeElement.id == "concurrency" && document.activeElement.value == "17" && String(getSelection()).includes("unbroken")`)
	b.tabTo("set-concurrency")
	b.enter()
	b.await(says("figures", "of 17"))

	t.Log("A search finds a lane.")
	b.tabTo("search")
	b.do(chromedp.KeyEvent("ONERROR /7"))
	b.enter()
	b.await(says("matches", "1 of 1 found") + `&& document.querySelectorAll("#lanes tbody tr").length == 1 && document.activeElement.id == "search"`)

	t.Log("A skip by keyboard first says what it takes, and can be called off.")
	skip := find(stuckRow + " [value=skip]")
	b.tabTo("Skip…")
	b.enter()
	b.await(`dialog.open && document.activeElement.id == "cancel" && ` + says("confirm", "dead-letter topic dead"))
	b.enter()
	b.await(`!dialog.open && document.activeElement == ` + skip)
	b.enter()
	b.await(`dialog.open`)
	b.photograph("confirm")
	if skipped := s.Stats().Skipped; skipped != 0 {
		t.Fatalf("%d records are skipped before that is confirmed", skipped)
	}

	t.Log("It takes no record that came while the question was open.")
	s.produce(7, "bad"+markup, "bad"+markup)
	b.await(says("remaining", "7"))
	b.tabTo("Skip all 3 records")
	b.enter()
	b.await(says("notice", "Skipped 3 records") + "&&" + says("remaining", "4"))

	t.Log("The focus stays on a row that has gone, and its buttons do nothing.")
	s.mended.Store(true)
	b.await(find(stuckRow+" [value=retry]") + `.ariaDisabled == "false"`)
	b.click(stuckRow + " [value=retry]")
	b.await(find(stuckRow) + ".dataset.gone && document.activeElement == " + find(stuckRow+" [value=retry]"))
	b.eval(`var before = requests; ` + skip + `.click(); var asked = requests != before`)
	b.want(`!asked`)
	if stats := s.Stats(); stats.Skipped != 3 || stats.Finished != 6 {
		t.Errorf("%d records are skipped and %d finished, want 3 and 6", stats.Skipped, stats.Finished)
	}

	t.Log("It does not pass old news for new.")
	s.away.Store(true)
	b.await(`!document.getElementById("stale").hidden`)
	s.away.Store(false)
	b.await(`document.getElementById("stale").hidden`)
}

func TestButtonsStayWhereTheyAreAndKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	s, b := newService(t, ""), newTab(t)
	for name, use := range map[string]func(){"desktop": b.onDesktop, "phone": b.onPhone} {
		for _, list := range []string{"partitions", "lanes"} {
			t.Logf("The %s on a %s.", list, name)
			s.mended.Store(false)
			s.produce(1, "bad-1")
			s.produce(2, "bad-2")
			use()
			b.do(chromedp.Navigate(s.url + "?list=" + list))
			b.await(says("tab/lanes", "2"))
			b.eval(`document.getElementById("list").scrollIntoView();
				var place = (control) => JSON.stringify([control.getBoundingClientRect(), control.id, control.value, control.isConnected]);
				var places = [...document.querySelectorAll("main :is(button, a)")].map((control) => [control, place(control)])`)

			// The verdict changes, the first lane goes, another comes, and other partitions become the worst.
			s.mended.Store(true)
			must(t, s.RetryNow(s.Lanes(1)[0].Position))
			b.refresh()
			b.await(says("tab/lanes", "1"))
			s.mended.Store(false)
			s.produce(29, "bad-with-a-much-longer-name-"+markup)
			s.PausePartitions(parallel.Partitions{"orders": {20, 28}})
			b.refresh()
			b.await(says("tab/lanes", "2") + "&&" + says("summary", "2 partitions are paused"))
			b.want(`places.length > 10 && places.every(([control, before]) => place(control) == before)`)
			b.want(`document.documentElement.scrollWidth <= innerWidth && (innerWidth > 360 || places.every(([control]) => control.offsetHeight >= 44))`)
			b.photograph(name + "-" + list)

			s.mended.Store(true)
			s.ResumePartitions(parallel.Partitions{"orders": {20, 28}})
			for _, l := range s.Lanes(2) {
				must(t, s.RetryNow(l.Position))
			}
			b.refresh()
			b.await(says("tab/lanes", "0"))
		}
	}

	t.Log("A second click on Pause does not resume.")
	for range 2 {
		b.click("#pause")
		b.await(says("summary", "Paused."))
	}
	b.refresh()
	b.want(says("summary", "Paused."))
	b.click("#resume")
	b.await(says("summary", "All is well."))
}
