package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
	"github.com/sluice/sluice/parallel"
)

// runLimit is far more than any healthy run takes.
const runLimit = time.Minute

// lab is what a benchmark works with: a broker, the flags and the report.
type lab struct {
	out          io.Writer
	runs, shrink int
	profiles     profiles

	name    string // of the benchmark under way
	broker  *broker
	cluster *workload.Cluster

	targets int
	missed  []string
}

// perform runs b on a fresh broker.
func (l *lab) perform(ctx context.Context, b benchmark) (err error) {
	if l.broker, err = startBroker(); err != nil {
		return err
	}
	defer l.broker.stop()
	if l.cluster, err = workload.Connect(ctx, l.broker.addr); err != nil {
		return err
	}
	l.name = b.name
	return errors.Join(b.run(ctx, l), l.cluster.Close())
}

// repeats is how often to run what is run usual times by default.
func (l *lab) repeats(usual int) int { return cmp.Or(l.runs, usual) }

// span shrinks a stretch of time that a benchmark watches.
func (l *lab) span(d time.Duration) time.Duration { return d / time.Duration(l.shrink) }

const rowFormat = "%-19s %-42s %12s  %-14s %s"

func (l *lab) row(name, what, value, target, verdict string) {
	fmt.Fprintln(l.out, strings.TrimRight(fmt.Sprintf(rowFormat, name, what, value, target, verdict), " "))
}

func (l *lab) header() {
	fmt.Fprintf(l.out, "%s %s/%s, %d cores, shared with the broker\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	l.row("benchmark", "figure", "measured", "target", "")
}

// check prints a figure, to that many decimals, beside its target.
func (l *lab) check(what string, value float64, decimals int, target workload.Target) {
	l.row(l.name, what, fmt.Sprintf("%.*f", decimals, value), target.Text, target.Verdict(value))
	if target.Text != "" {
		l.targets++
	}
	if target.Missed(value) {
		l.missed = append(l.missed, l.name+": "+what)
	}
}

// note prints a figure that has no target.
func (l *lab) note(what string, value float64, decimals int) {
	l.check(what, value, decimals, workload.Target{})
}

func (l *lab) footer() {
	fmt.Fprintf(l.out, "\n%d of %d targets met\n", l.targets-len(l.missed), l.targets)
	for _, missed := range l.missed {
		fmt.Fprintln(l.out, "missed:", missed)
	}
}

// job returns a run over topic in a fresh group.
func (l *lab) job(topic *workload.Topic, spec workload.Spec) contender.Job {
	return contender.NewJob(l.cluster, topic, spec, runLimit)
}

// watch runs a consumer for as long as observe takes. If the consumer fails
// first, the context of observe ends.
func watch(ctx context.Context, job contender.Job, cfg parallel.Config, observe func(context.Context, *parallel.Consumer) error, opts ...kgo.Opt) error {
	consumer, err := parallel.New(cfg, append(job.ClientOptions(), opts...)...)
	if err != nil {
		return err
	}
	return runWhile(ctx, consumer, observe)
}

// runWhile is watch for a consumer that has been made.
func runWhile(ctx context.Context, consumer *parallel.Consumer, observe func(context.Context, *parallel.Consumer) error) error {
	ctx, stop := context.WithTimeout(ctx, 2*runLimit)
	ended := make(chan error)
	go func() {
		err := consumer.Run(ctx)
		stop()
		ended <- err
	}()
	err := observe(ctx, consumer)
	stop()
	return errors.Join(<-ended, err)
}

// sleep waits for d, or until ctx ends.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
	}
}

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }
