package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	claimSize      = 100 // also the most that one crash repeats
	pollInterval   = 200 * time.Millisecond
	publishTimeout = 15 * time.Second
	claimTimeout   = publishTimeout + 10*time.Second
	pruneSize      = 5000
	pruneInterval  = time.Minute
	errorPause     = 2 * time.Second
)

// poller publishes due events and prunes old ones. Any number may share a table.
type poller struct {
	pool     *pgxpool.Pool
	producer *kgo.Client
	keep     time.Duration
	log      *slog.Logger
}

// repeat runs step until ctx ends: again at once while it finds more to do, and
// otherwise after the interval. It outlasts errors, such as a database's restart.
func (p poller) repeat(ctx context.Context, interval time.Duration, step func(context.Context) (more bool, err error)) {
	for ctx.Err() == nil {
		more, err := step(ctx)
		wait := interval
		if err != nil {
			p.log.Error("a step failed and will be tried again", "error", err)
			wait = max(wait, errorPause)
		} else if more {
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
}

// publishDue claims, publishes and marks in one transaction. A crash before its
// commit leaves the rows unsent, so an event may repeat but is never lost.
func (p poller) publishDue(ctx context.Context) (more bool, err error) {
	// A stop waits for the claim in hand, so that it repeats nothing.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	err = pgx.BeginFunc(ctx, p.pool, func(tx pgx.Tx) error {
		// The server frees the rows of a poller that is frozen or cut off.
		if _, err := tx.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, true)`, fmt.Sprint(claimTimeout.Milliseconds())); err != nil {
			return err
		}
		events, err := claim(ctx, tx, claimSize)
		if err != nil || len(events) == 0 {
			return err
		}
		more = len(events) == claimSize
		return settle(ctx, tx, p.publish(ctx, events))
	})
	if err != nil {
		return false, fmt.Errorf("publish due events: %w", err)
	}
	return more, nil
}

// publish returns each event's outcome, which is nil once the broker has acknowledged it.
func (p poller) publish(ctx context.Context, events []event) map[source]error {
	ctx, cancel := context.WithTimeout(ctx, publishTimeout)
	defer cancel()
	records := make([]*kgo.Record, len(events))
	sources := map[*kgo.Record]source{}
	for i, e := range events {
		r := &kgo.Record{Topic: e.topic, Key: e.key, Value: e.value}
		for i, name := range e.headerNames {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(name), Value: e.headerValues[i]})
		}
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: headerID, Value: []byte(e.source.String())})
		records[i], sources[r] = r, e.source
	}

	results := p.producer.ProduceSync(ctx, records...)
	outcomes := map[source]error{}
	for _, result := range results {
		outcomes[sources[result.Record]] = result.Err
	}
	if err := results.FirstErr(); err != nil {
		p.log.Warn("events were not published and are put off; see the column last_error", "error", err)
	}
	return outcomes
}

func (p poller) pruneSent(ctx context.Context) (more bool, err error) {
	deleted, err := prune(ctx, p.pool, p.keep, pruneSize)
	if err != nil && ctx.Err() == nil {
		return false, fmt.Errorf("prune sent events: %w", err)
	}
	return deleted == pruneSize, nil
}
