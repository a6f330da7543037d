package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/examples/internal/cli"
)

// format is the comment on a table that this program can work with.
const format = "sluice scheduler, format 1"

//go:embed schema.sql
var schema string

// source identifies a request, and so its row.
type source struct {
	topic          string
	partition      int32
	offset, millis int64
}

func (s source) String() string {
	return fmt.Sprintf("%s/%d/%d/%d", s.topic, s.partition, s.offset, s.millis)
}

// event is a row of the table.
type event struct {
	source                    source
	due                       time.Time
	topic                     string
	key, value                []byte
	headerNames, headerValues [][]byte
}

// prepareTable creates the table, or checks the format of the one that is there.
func prepareTable(ctx context.Context, pool *pgxpool.Pool) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// Replicas that start together would collide in the catalog.
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('scheduled_events'))`); err != nil {
			return err
		}
		var found string
		err := tx.QueryRow(ctx, `
			SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class
			WHERE relname = 'scheduled_events' AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())`).Scan(&found)
		if errors.Is(err, pgx.ErrNoRows) {
			_, err = tx.Exec(ctx, schema)
		} else if err == nil && found != format {
			err = fmt.Errorf("its comment is %q, and this program reads only %q", found, format)
		}
		return err
	})
}

// insert stores the events, all or none. One whose request is already in the
// table, sent or not, is left as it is.
func insert(ctx context.Context, pool *pgxpool.Pool, events []event) error {
	var batch pgx.Batch
	for _, e := range events {
		batch.Queue(`
			INSERT INTO scheduled_events (source_topic, source_partition, source_offset, source_millis,
				due_at, try_at, topic, key, value, header_names, header_values)
			VALUES ($1, $2, $3, $4, $5, $5, $6, $7, $8, $9, $10)
			ON CONFLICT DO NOTHING`,
			e.source.topic, e.source.partition, e.source.offset, e.source.millis,
			e.due, e.topic, e.key, e.value, e.headerNames, e.headerValues)
	}
	return pool.SendBatch(ctx, &batch).Close()
}

// claim locks up to limit due events until tx ends. Other pollers pass them by,
// and get them if this one dies. The database's clock alone says what is due.
func claim(ctx context.Context, tx pgx.Tx, limit int) ([]event, error) {
	rows, _ := tx.Query(ctx, `
		SELECT source_topic, source_partition, source_offset, source_millis, topic, key, value, header_names, header_values
		FROM scheduled_events
		WHERE sent_at IS NULL AND try_at <= now()
		ORDER BY try_at LIMIT $1
		FOR UPDATE SKIP LOCKED`, limit) // CollectRows reports the error
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (e event, err error) {
		err = row.Scan(&e.source.topic, &e.source.partition, &e.source.offset, &e.source.millis,
			&e.topic, &e.key, &e.value, &e.headerNames, &e.headerValues)
		return e, err
	})
}

// settle marks each claimed event as sent if its outcome is nil. Otherwise it
// puts the event off, by 1 s doubling up to 17 min, less up to half at random:
// a broker refuses whole batches, so good events must drift away from a bad one.
func settle(ctx context.Context, tx pgx.Tx, outcomes map[source]error) error {
	const where = ` WHERE (source_topic, source_partition, source_offset, source_millis) = ($1, $2, $3, $4)`
	var batch pgx.Batch
	for s, err := range outcomes {
		if err == nil {
			batch.Queue(`UPDATE scheduled_events SET sent_at = clock_timestamp()`+where, s.topic, s.partition, s.offset, s.millis)
			continue
		}
		batch.Queue(`
			UPDATE scheduled_events SET failures = failures + 1, last_error = $5,
				try_at = clock_timestamp() + interval '1 second' * power(2, least(failures, 10)) * (1 - random() / 2)`+where,
			s.topic, s.partition, s.offset, s.millis, cli.Printable(err.Error()))
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// prune deletes up to limit rows that were sent longer than keep ago.
func prune(ctx context.Context, pool *pgxpool.Pool, keep time.Duration, limit int) (int, error) {
	deleted, err := pool.Exec(ctx, `
		DELETE FROM scheduled_events WHERE ctid = ANY (ARRAY (
			SELECT ctid FROM scheduled_events WHERE sent_at < now() - $1::interval
			LIMIT $2 FOR UPDATE SKIP LOCKED))`, keep, limit)
	return int(deleted.RowsAffected()), err
}
