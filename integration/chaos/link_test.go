//go:build integration

package chaos

import (
	"context"
	"io"
	"net"
	"sync/atomic"
)

// gate makes its callers wait while it is shut. The zero value is open.
type gate struct{ opened atomic.Pointer[chan struct{}] }

func (g *gate) shut() { g.opened.Store(new(make(chan struct{}))) }
func (g *gate) open() { close(*g.opened.Swap(nil)) }

func (g *gate) pass(ctx context.Context) error {
	opened := g.opened.Load()
	if opened == nil {
		return nil
	}
	select {
	case <-*opened:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// link is a member's network. Shut, it is silent like a pulled cable: neither
// side gets an error, and what was sent meanwhile arrives once it opens.
type link struct{ gate }

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if err := l.pass(ctx); err != nil {
		return nil, err
	}
	broker, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	client, relay := net.Pipe()
	go l.carry(broker, relay)
	go l.carry(relay, broker)
	return client, nil
}

func (l *link) carry(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.pass(context.Background()) != nil || err != nil { // a close waits too
			return
		}
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
