// Package database connects the example programs to PostgreSQL.
package database

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/examples/internal/cli"
)

const connectTimeout = 10 * time.Second

// Open returns a pool of up to size connections that has had an answer from the
// server at DATABASE_URL. There is no flag for that, since any local user can
// read a process's arguments.
func Open(ctx context.Context, p cli.Process, size int) (*pgxpool.Pool, error) {
	address := strings.TrimSpace(p.Getenv("DATABASE_URL"))
	if address == "" {
		return nil, cli.Usage("no database: set DATABASE_URL (`make postgres` starts a throwaway server and prints its URL)")
	}
	if !namesHost(address) {
		return nil, cli.Usage("DATABASE_URL is not of the form postgres://user:password@host:port/database")
	}
	cfg, err := pgxpool.ParseConfig(address)
	if err != nil {
		return nil, cli.Usage("DATABASE_URL: " + err.Error()) // pgx masks the password
	}
	cfg.MaxConns = int32(size)
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, fmt.Errorf("cannot reach PostgreSQL: %w", err)
	}
	return pool, nil
}

// namesHost reports whether the address is a URL that says where the server is.
// Otherwise pgx would try the local one, which may be another database.
func namesHost(address string) bool {
	u, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(address, "postgres://") && !strings.HasPrefix(address, "postgresql://") {
		return false
	}
	hosts := u.Host
	if u.Query().Has("host") {
		hosts = u.Query().Get("host")
	}
	return !slices.ContainsFunc(strings.Split(hosts, ","), func(host string) bool { return host == "" || host[0] == ':' })
}
