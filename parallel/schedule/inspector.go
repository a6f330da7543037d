package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

const (
	// checkTime bounds each look at the topics. The first holds up a rebalance.
	checkTime = 10 * time.Second
	// The outlets are looked up this often, since what is written to a closed one before that stays in memory.
	lookEvery = time.Second
	// The settings are checked, and lasting trouble is logged, this often.
	remindEvery = 30 * time.Second
)

// inspector checks the topics before a member handles its first request, and then watches them.
// It is a hook of the member's client, through which it asks.
type inspector struct {
	topic   string
	outlets *outlets
	log     *slog.Logger

	client *kgo.Client
	ready  chan struct{} // closed once client is set
	passed chan struct{} // closed after the first check, from when the watchers run
	warned bool          // that the settings cannot be read

	stop     context.CancelFunc
	watchers sync.WaitGroup
}

// OnNewClient implements kgo.HookNewClient.
func (in *inspector) OnNewClient(client *kgo.Client) {
	var ctx context.Context
	in.client = client
	ctx, in.stop = context.WithCancel(context.Background())
	in.watch(ctx, lookEvery, func(ctx context.Context) { in.outlets.lookUp(ctx, client) })
	in.watch(ctx, remindEvery, func(ctx context.Context) {
		// To stop now would lose the requests that can still be delivered in time.
		if err := in.checkSettings(ctx); err != nil {
			in.log.Error("a setting of the scheduler's topics has changed, and no scheduler will start until it is mended", "error", err)
		}
	})
	close(in.ready)
}

// OnClientClosed implements kgo.HookClientClosed.
func (in *inspector) OnClientClosed(*kgo.Client) {
	in.stop()
	in.watchers.Wait()
}

// watch repeats look, from the first check until ctx ends.
func (in *inspector) watch(ctx context.Context, interval time.Duration, look func(context.Context)) {
	in.watchers.Go(func() {
		select {
		case <-in.passed:
		case <-ctx.Done():
		}
		for ticks := time.Tick(interval); ; {
			select {
			case <-ticks:
				limited, cancel := context.WithTimeout(ctx, checkTime)
				look(limited)
				cancel()
			case <-ctx.Done():
				return
			}
		}
	})
}

func (in *inspector) onAssigned(ctx context.Context, _ parallel.Partitions) error {
	select {
	case <-in.passed:
		return nil
	default:
	}
	<-in.ready
	if in.client.OptValue(kgo.ConsumeRegex) == true {
		return errors.New("schedule: kgo.ConsumeRegex cannot be used: a scheduler reads one topic and its ladder")
	}
	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	partitionsErr := checkPartitions(ctx, kadm.NewClient(in.client), Ladder(in.topic))
	if partitionsErr == nil {
		in.outlets.lookUp(ctx, in.client)
	}
	if err := errors.Join(partitionsErr, in.checkSettings(ctx)); err != nil {
		return fmt.Errorf("schedule: %w", err)
	}
	close(in.passed)
	return nil
}

// checkSettings returns what is wrong with the settings. Settings that cannot be read are only warned of.
func (in *inspector) checkSettings(ctx context.Context) error {
	faults, err := faultsInSettings(ctx, kadm.NewClient(in.client), in.topic)
	if err != nil && !in.warned && !errors.Is(ctx.Err(), context.Canceled) {
		message := "the topics' retention cannot be read, so nothing checks that requests outlast their wait"
		if in.warned = true; errors.Is(err, kerr.TopicAuthorizationFailed) {
			message += "; grant DescribeConfigs on both"
		}
		in.log.Warn(message, "topic", in.topic, "ladder", Ladder(in.topic), "error", err)
	}
	return errors.Join(faults...)
}
