package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// stock is how much of a product there is. Its record's key is the product.
type stock struct {
	Version  int64 `json:"version"`
	Quantity int64 `json:"quantity"`
}

const columns = `(product text PRIMARY KEY, version bigint NOT NULL, quantity bigint NOT NULL CHECK (quantity >= 0))`

// store keeps each product's latest stock in a table.
type store struct {
	pool  *pgxpool.Pool
	table string // quoted
}

// upsertOne is a parallel.Handler: one statement, and one commit, for each record.
func (s store) upsertOne(ctx context.Context, r *kgo.Record) error {
	update, err := decode(r)
	if err != nil {
		return err
	}
	_, err = s.pool.Exec(ctx, s.upsert(`VALUES ($1, $2, $3)`), string(r.Key), update.Version, update.Quantity)
	return classify(err)
}

// upsertBatch is a parallel.BatchHandler: one statement for the whole batch.
// Batches cannot deadlock, since a key is in only one of them at a time.
func (s store) upsertBatch(ctx context.Context, batch []*kgo.Record) error {
	var products []string
	var versions, quantities []int64
	failed, stopped := parallel.BatchErrors{}, map[string]bool{}
	for i, r := range batch {
		product := string(r.Key)
		if stopped[product] {
			continue // it runs again after its key's failed record
		}
		update, err := decode(r)
		if err != nil {
			failed[i], stopped[product] = err, true
			continue
		}
		products, versions, quantities = append(products, product), append(versions, update.Version), append(quantities, update.Quantity)
	}
	// A statement may change a row only once, so take each product's newest.
	_, err := s.pool.Exec(ctx, s.upsert(`
		SELECT DISTINCT ON (product) * FROM unnest($1::text[], $2::bigint[], $3::bigint[]) AS u (product, version, quantity)
		ORDER BY product, version DESC`), products, versions, quantities)
	if err != nil {
		return classify(err) // if permanent, sluice narrows it down to the record at fault
	}
	return failed
}

// upsert returns the statement for those rows. A replay cannot undo a newer version.
func (s store) upsert(rows string) string {
	return `INSERT INTO ` + s.table + ` AS stored (product, version, quantity) ` + rows + `
		ON CONFLICT (product) DO UPDATE SET version = excluded.version, quantity = excluded.quantity
		WHERE excluded.version > stored.version`
}

func decode(r *kgo.Record) (update stock, err error) {
	if json.Unmarshal(r.Value, &update) != nil || len(r.Key) == 0 || update.Version <= 0 {
		// The decoder's error would quote the value into the logs.
		return stock{}, parallel.Permanent(errors.New("want a product as the key, and JSON with a version from 1"))
	}
	return update, nil
}

// classify makes an error permanent if the data is at fault: a bad value, a
// broken constraint, or a key too long to index. Anything else may pass.
func classify(err error) error {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	if ok && (strings.HasPrefix(refusal.Code, "22") || strings.HasPrefix(refusal.Code, "23") || refusal.Code == "54000") {
		// The server's message may quote the data.
		return parallel.Permanent(fmt.Errorf("PostgreSQL refused the data with SQLSTATE %s", refusal.Code))
	}
	return err
}
