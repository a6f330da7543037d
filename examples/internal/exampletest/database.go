package exampletest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/examples/internal/database"
)

// Database makes a schema at DATABASE_URL that lasts as long as the test. It
// returns a pool, and an environment for programs, that both work in it.
func Database(t *testing.T) (*pgxpool.Pool, map[string]string) {
	t.Helper()
	address, err := url.Parse(os.Getenv("DATABASE_URL"))
	if err != nil || address.Scheme == "" {
		t.Fatal("DATABASE_URL is not set to a URL (`make integration` starts a server)")
	}
	schema := "sluice_test_" + strings.ToLower(rand.Text())
	query := address.Query()
	query.Set("search_path", schema)
	address.RawQuery = query.Encode()

	pool := Must(database.Open(t.Context(), cli.Process{Getenv: func(string) string { return address.String() }}, 4))
	Must(pool.Exec(t.Context(), "CREATE SCHEMA "+schema))
	t.Cleanup(func() {
		defer pool.Close()
		Must(pool.Exec(context.WithoutCancel(t.Context()), "DROP SCHEMA "+schema+" CASCADE"))
	})
	return pool, map[string]string{"DATABASE_URL": address.String()}
}
