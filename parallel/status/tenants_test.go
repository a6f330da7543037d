package status_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

const badTenant = "<i>acme\u202e"

// withTenants names a record's tenant by its key, up to a slash. badTenant is down, with
// 300 records on two partitions. Of another tenant one key is stuck, and the rest is sound.
func withTenants(t *testing.T, buffer int, test func(*testing.T, *service)) {
	withService(t, 2, func(t *testing.T, s *service) {
		s.start(parallel.Config{
			MaxBufferedRecords: buffer, DeadLetterTopic: "dead", Backoff: func(int, error) time.Duration { return time.Hour },
			TenantFunc: func(r *kgo.Record) string { name, _, _ := strings.Cut(string(r.Key), "/"); return name },
			Handler: func(_ context.Context, r *kgo.Record) error {
				if key := string(r.Key); !s.mended.Load() && (strings.HasPrefix(key, badTenant) || key == "globex/bad") {
					return errors.New("no such host")
				}
				return nil
			},
		})
		s.write(0, "globex/bad", 2)
		s.write(0, badTenant+"/#", 200)
		s.write(1, badTenant+"/other-#", 100)
		s.trickle(15, "globex/#", 5)
		test(t, s)
	})
}

func TestATenantThatIsDownIsNamedOnlyWhereKeysAre(t *testing.T) {
	withTenants(t, 0, func(t *testing.T, s *service) {
		s.wantVerdict("stuck", `1 tenant is down. Calls for the tenant “"<i>acme\u202e"”`, "its 300 records wait", "no such host")
		page := s.ask(everything, get(""), 200, `<table id="tenants">`, "Also: 1 lane is stuck", "has failing lanes", `&lt;i&gt;acme\u202e`)
		if strings.Contains(page, "<i>") || strings.Contains(page, "\u202e") || s.Stats().Backlog != 0 {
			t.Errorf("the backlog is %d, on the page\n%s", s.Stats().Backlog, page)
		}
		s.ask(everything, get("?list=tenants&q=GLOBEX"), 200, "1–1 of 1 found")
		of := regexp.MustCompile(`of=(\w+)`).FindAllStringSubmatch(page, -1)[1][1]
		s.ask(everything, get("?of="+of), 200, "1–1 of 1 found", "globex/bad")
		s.ask(everything, post("do=skip-tenant&tenant="+of), 409) // its other keys are sound

		hidden := status.Options{AllowActions: true}
		id := s.fields(page, "Skip…")
		all := s.ask(hidden, get("?confirm=skip&"+id), 200, "the tenant #") + s.ask(hidden, get("?list=lanes"), 200) + s.ask(hidden, get("?format=json"), 200) + s.ask(hidden, post("do=retry-tenant&"+id), 200)
		if strings.Contains(all, "acme") || strings.Contains(all, "globex") {
			t.Errorf("a name shows:\n%s", all)
		}
		s.ask(hidden, get("?list=tenants&q=globex"), 200, "None found")
		s.ask(hidden, post("do=skip-tenant&ends=orders/0&"+id), 400, "want topic/partition/offset")

		s.mended.Store(true)
		s.ask(everything, post("do=retry-tenant&"+id), 200, "Asked to try the tenant")
		time.Sleep(3 * time.Second)
		s.wantVerdict("stuck", "1 lane is stuck", "(tenant “globex”)")
	})
}

func TestWhatADownTenantHoldsIsNoBacklog(t *testing.T) {
	for _, buffer := range []int{0, 100} {
		t.Run(fmt.Sprint("a buffer of ", buffer), func(t *testing.T) {
			withTenants(t, buffer, func(t *testing.T, s *service) {
				s.write(1, "globex/last", 1) // a commit shows only what lies below a finished record
				time.Sleep(5 * time.Second)
				outside, err := parallel.Inspect(t.Context(), kadm.NewClient(s.client), "mailer")
				must(t, err)
				if inside := s.Stats().Backlog; inside != 0 || outside.Backlog != 0 || outside.Remaining != 302 {
					t.Errorf("the backlog is %d, and from outside %+v", inside, outside)
				}
			})
		})
	}
}

func TestATenantsSkipTakesExactlyWhatItsQuestionSaid(t *testing.T) {
	for _, buffer := range []int{0, 100} {
		t.Run(fmt.Sprint("a buffer of ", buffer), func(t *testing.T) {
			withTenants(t, buffer, func(t *testing.T, s *service) {
				question := s.ask(everything, get("?confirm=skip&"+s.fields(s.ask(everything, get("?list=tenants"), 200), "Skip…")), 200, "Skip all 300 records", "on 2 partitions", "dead-letter topic dead")
				s.trickle(10, badTenant+"/#", 3)
				s.ask(everything, post("do=skip-tenant&"+s.fields(question, "Skip all")), 200, "Skipped 300 records of the tenant")
				time.Sleep(3 * time.Second)
				if stats := s.Stats(); stats.Skipped != 300 || stats.Routes[0].Remaining != 32 {
					t.Errorf("%d are skipped and %d remain, want 300 and 32", stats.Skipped, stats.Routes[0].Remaining)
				}
			})
		})
	}
}
