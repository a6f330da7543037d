package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

func checkListen(address string) error {
	_, _, err := net.SplitHostPort(address)
	return require(err == nil, fmt.Sprintf("--listen is %q, want host:port", address))
}

// serveHTTP serves until ctx ends.
func (s *session) serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadTimeout: 10 * time.Second, WriteTimeout: s.timeout + 30*time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // Serve reports what matters
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
