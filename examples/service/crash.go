package main

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// supervisor lets the service seem to die, although it shares its process with the
// playground. From that moment the broker takes none of its commits, so it leaves no
// word, and it is then started again.
type supervisor struct {
	broker *kfake.Cluster
	mu     sync.Mutex
	stop   context.CancelFunc // of the present life
	revive func()             // set from a death until the next life
}

func (v *supervisor) kill() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.revive == nil {
		v.revive = v.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownMemberID, Count: -1}).Remove
		v.stop()
	}
}

// run is serve, again after each death. page is served beside the service's own.
func (v *supervisor) run(ctx context.Context, s settings, log *slog.Logger, page http.Handler) error {
	if _, port, _ := net.SplitHostPort(s.listen); port == "0" { // every life must have the same
		free, err := net.Listen("tcp", s.listen)
		if err != nil {
			return err
		}
		s.listen = free.Addr().String()
		_ = free.Close() // if that fails, so does the next Listen
	}
	for {
		life, stop := context.WithCancel(ctx)
		v.mu.Lock()
		v.stop, v.revive = stop, nil
		v.mu.Unlock()
		mux := http.NewServeMux()
		mux.Handle("/playground", page)
		err := serve(life, s, log, mux)
		stop()

		v.mu.Lock()
		revive := v.revive
		v.mu.Unlock()
		if revive == nil {
			return err
		}
		if revive(); ctx.Err() != nil {
			return nil
		}
		log.Warn("an order has killed the service, which is started again")
	}
}
