// Bench measures sluice against its targets for speed and memory, on a kfake
// broker in a process of its own, and prints each figure beside its target.
//
//	go run ./integration/bench
//	go run ./integration/bench -run w5 -cpuprofile cpu.pprof
//
// A missed target is printed, and is no failure: timings depend on the machine.
// A run that breaks key order, repeats a record or stands still is one.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/integration/internal/workload"
)

// benchmark measures one thing and reports its figures to the lab.
type benchmark struct {
	name string
	run  func(context.Context, *lab) error
}

var benchmarks = []benchmark{
	efficiency(workload.W1Keys20, 3),
	efficiency(workload.W1Keys100, 3),
	efficiency(workload.W1Keys10000, 3),
	efficiency(workload.W2, 1),
	efficiency(workload.W3, 1),
	efficiency(workload.W4, 1),
	{"W5", overhead},
	stuckKeys("W8", 1, 2.2),
	stuckKeys("W8b", 100, 4),
	{"W9", burst},
	{"W10", outage},
	{"W11", hangingKeys},
	{"W12", rarelySlow},
	deadTenants("W13", 1_000_000, 1, workload.AtLeast(0.5)),
	deadTenants("W13b", 300_000, 100, workload.Target{}),
	{"W14", tenantBurst},
	{"W15", hangingBurst},
	efficiency(manyPartitions, 3),
	{"cost-W2", besideHashLanes},
	cost("tenants", 1.5, withTenants),
	cost("limit", 1.5, withLimit),
	cost("LatestOnly", 1.5, withLatestOnly),
	cost("Typed", 1.5, withTyped),
	cost("Emit", 2, withEmit),
	cost("transactions", 2, withTransactions),
	cost("dead-letters", 2.5, withDeadLetters),
	{"cost-routes", manyRoutes},
	{"parked-growth", parkedGrowth},
	{"tenants-growth", tenantGrowth},
	{"tenants-skip", tenantSkip},
	calmTenants(workload.W2),
	calmTenants(workload.W3),
	calmTenants(workload.W4),
	{"idle", idle},
	{"paused", paused},
	heap(40),
	heap(400),
	memoryTable(tinyRecords),
	memoryTable(largeRecords),
	memoryTable(packedRecords),
	{"delay", delay},
	{"retry-topic", retryTopic},
	scheduleLateness("schedule-plain", "", onTime),
	scheduleLateness("schedule-txn", "bench", 2*time.Second),
	{"schedule-backlog", scheduleBacklog},
	limiter(10),
	limiter(100),
	limiter(1000),
	limiter(10_000),
	{"otel", telemetry},
	{"transactions", transactions},
	growth("records", 200_000, moreRecords),
	growth("keys", 100_000, moreKeys),
	growth("partitions", 100, morePartitions),
	growth("retries", 10_000, moreRetries),
	// These come last, since Go never frees what it knows of a goroutine, and that would count in later heaps.
	growth("concurrency", 2000, moreConcurrency),
	efficiency(twoPartitions, 1),
	efficiency(workload.W16, 1),
}

func main() {
	serveIfBroker()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	var names []string
	for _, b := range benchmarks {
		names = append(names, b.name)
	}
	l := &lab{out: out}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	pick := flags.String("run", "", "the benchmarks to run, with commas; w1, wide, cost, heap, memory, schedule, limiter, tenants and growth name whole families\n(default all: "+strings.Join(names, ", ")+")")
	flags.IntVar(&l.runs, "runs", 0, "runs to take the median of, where a benchmark repeats (default 1 to 7, by its length)")
	flags.IntVar(&l.shrink, "shrink", 1, "divide sizes and times by this, for a quick trial whose figures mean little")
	flags.StringVar(&l.profiles.cpu.path, "cpuprofile", "", "write a CPU profile of sluice's measured runs to this `file`")
	flags.StringVar(&l.profiles.allocs.path, "memprofile", "", "write an allocation profile of them to this `file`")
	flags.StringVar(&l.profiles.mutex.path, "mutexprofile", "", "write a profile of their lock contention to this `file`")
	_ = flags.Parse(args) // exits on an error
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; pick benchmarks with -run", flags.Arg(0))
	case l.runs < 0:
		return fmt.Errorf("-runs is %d, want 1 or more", l.runs)
	case l.shrink < 1:
		return fmt.Errorf("-shrink is %d, want 1 or more", l.shrink)
	}
	picked, err := workload.Pick(*pick, benchmarks, func(b benchmark) string { return b.name })
	if err != nil {
		return fmt.Errorf("-run: %w", err)
	}
	if err := l.profiles.create(); err != nil {
		return err
	}

	l.header()
	var failures []error
	for _, b := range picked {
		if err := l.perform(ctx, b); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", b.name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	l.footer()
	return errors.Join(append(failures, l.profiles.write())...)
}
