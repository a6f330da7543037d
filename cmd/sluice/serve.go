package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/parallel"
)

const leastInterval = 100 * time.Millisecond

// serve watches groups, and answers questions about them over HTTP. It changes nothing.
type serve struct {
	groups   []string
	listen   string
	interval time.Duration
}

func (v *serve) declare(flags *flag.FlagSet) {
	flags.Func("group", "the groups to watch, as `name,...` (required); the flag may be repeated", func(list string) error {
		v.groups = append(v.groups, split(list)...)
		return nil
	})
	flags.StringVar(&v.listen, "listen", "127.0.0.1:9466", "the `address` to serve on, with no password; \":9466\" is every interface")
	flags.DurationVar(&v.interval, "interval", 10*time.Second, "how often to ask Kafka about each group")
}

func (v *serve) check() error {
	return errors.Join(
		require(len(v.groups) > 0, "no group: give --group"),
		require(utf8.ValidString(strings.Join(v.groups, ",")), "--group is not UTF-8"),
		checkListen(v.listen),
		require(v.interval >= leastInterval, fmt.Sprintf("--interval is %v, want %v or more", v.interval, leastInterval)))
}

func (v *serve) run(ctx context.Context, s *session) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", v.listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	groups := watched{}
	for _, name := range v.groups {
		groups[name] = &watchedGroup{name: name, seen: make(chan struct{})}
	}

	// Each group has its own pace, so one whose coordinator is down holds up no other.
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	for _, g := range groups {
		watching.Go(func() { g.watch(ctx, s, v.interval) })
	}

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", groups.metrics())
	mux.HandleFunc("GET /groups/{name...}", groups.serveGroup)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	fmt.Fprintf(s.stderr, "sluice: serving /metrics and /groups/NAME on http://%s\n", listener.Addr())
	return s.serveHTTP(ctx, listener, mux)
}

// watched has the groups by name. It does not change.
type watched map[string]*watchedGroup

type watchedGroup struct {
	name   string
	seen   chan struct{} // closed once there is a sighting
	latest atomic.Pointer[sighting]
}

// sighting is the outcome of one look at a group. It has a report or an error.
type sighting struct {
	report parallel.GroupReport
	json   []byte
	err    error
}

// watch looks at the group at each interval, whether or not anyone asks.
func (g *watchedGroup) watch(ctx context.Context, s *session, interval time.Duration) {
	for tick := time.Tick(interval); ; {
		now := g.look(ctx, s)
		before := g.latest.Swap(now)
		if before == nil {
			close(g.seen)
		}
		switch failedBefore := before != nil && before.err != nil; {
		case now.err != nil && !failedBefore && ctx.Err() == nil:
			s.complain(now.err)
		case now.err == nil && failedBefore:
			fmt.Fprintf(s.stderr, "sluice: group %q can be read again\n", g.name)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// look counts totals that leave a partition out as an error. They would be too low,
// and a scaler would take members away for them.
func (g *watchedGroup) look(ctx context.Context, s *session) *sighting {
	report, err := s.inspect(ctx, g.name)
	if err != nil {
		return &sighting{err: err}
	}
	if err := incomplete(report); err != nil {
		return &sighting{err: fmt.Errorf("group %q: %w", g.name, err)}
	}
	encoded, err := json.Marshal(report)
	return &sighting{report, encoded, err}
}

// sighting waits for the first look, which --timeout bounds.
func (g *watchedGroup) sighting() *sighting {
	<-g.seen
	return g.latest.Load()
}

func (groups watched) serveGroup(w http.ResponseWriter, r *http.Request) {
	g := groups[r.PathValue("name")]
	if g == nil {
		http.Error(w, fmt.Sprintf("that group is not watched; these are: %q", slices.Sorted(maps.Keys(groups))), http.StatusNotFound)
		return
	}
	seen := g.sighting()
	if seen.err != nil {
		http.Error(w, seen.err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(seen.json) // it fails only if the caller has gone
}
