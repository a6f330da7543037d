package main

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// shunner dials brokers, and for a while refuses one that has not answered a new
// connection. kgo sends many requests to any broker in turn, and would wait for a
// silent one twice each time.
type shunner struct {
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
	period time.Duration

	mu    sync.Mutex // guards until; takes no other lock
	until map[string]time.Time
}

// impatience returns options under which one silent broker leaves most of timeout for asking others.
func impatience(timeout time.Duration, config *tls.Config) []kgo.Opt {
	dialer := &net.Dialer{Timeout: timeout / 4}
	s := &shunner{dial: dialer.DialContext, period: timeout / 2, until: map[string]time.Time{}}
	if config != nil {
		s.dial = (&tls.Dialer{NetDialer: dialer, Config: config}).DialContext
	}
	return []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(s.connect), kgo.WithHooks(s), waitForAnswers(dialer.Timeout)}
}

func (s *shunner) connect(ctx context.Context, network, address string) (net.Conn, error) {
	s.mu.Lock()
	shunned := time.Now().Before(s.until[address])
	s.mu.Unlock()
	if shunned { // kgo retries after this error, with another broker if it can
		return nil, os.NewSyscallError(address, syscall.ETIMEDOUT)
	}
	conn, err := s.dial(ctx, network, address)
	if ctx.Err() == nil {
		s.note(address, err)
	}
	return conn, err
}

// OnBrokerRead implements kgo.HookBrokerRead. Each connection begins with ApiVersions.
func (s *shunner) OnBrokerRead(broker kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, err error) {
	if key == kmsg.ApiVersions.Int16() {
		s.note(net.JoinHostPort(broker.Host, strconv.Itoa(int(broker.Port))), err)
	}
}

func (s *shunner) note(address string, err error) {
	if os.IsTimeout(err) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.until[address] = time.Now().Add(s.period)
	}
}
