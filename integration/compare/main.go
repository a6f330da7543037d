// Compare runs sluice and other consumers over the same workloads on real Apache
// Kafka, and rewrites the results, tables and charts of docs/comparison.md, which
// describes the method.
//
//	go run ./integration/compare
//	go run ./integration/compare -run w3,w6
//
// It starts a broker of its own, unless KAFKA_BROKERS names a cluster.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sluice/sluice/integration/internal/workload"
)

// The published folder, and the files that are kept in it.
const (
	docsDir      = "docs"
	pageFile     = "comparison.md"
	chartFile    = "comparison.svg"
	timelineFile = "comparison-stuck.svg"
	resultsFile  = "comparison.json"
)

type options struct {
	specs             []workload.Spec
	entrants          []entrant
	runs, troubleRuns int
	shrink            int
	limit             time.Duration
	dir               string
	redraw            bool
}

func main() {
	serveIfContender()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
		os.Exit(1)
	}
}

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("compare", flag.ExitOnError)
	specs := flags.String("run", "", "the workloads to run, with commas: W1 to W16 (default all); the results of the others are kept")
	names := flags.String("contenders", "", "the contenders to run, with commas: sluice, parallel-consumer, hash-lanes, per-partition, share-group, poll (default all)")
	flags.IntVar(&o.runs, "runs", 3, "runs of each contender on each workload without trouble")
	flags.IntVar(&o.troubleRuns, "trouble-runs", 1, "runs of each contender on each workload with trouble")
	flags.DurationVar(&o.limit, "limit", 12*time.Second, "cut a run without trouble off after this long, and W16 after twice that")
	flags.IntVar(&o.shrink, "shrink", 1, "divide the workloads by this, for a quick trial; needs a -dir of its own")
	flags.StringVar(&o.dir, "dir", docsDir, "the `folder` of the page, the charts and the results")
	flags.BoolVar(&o.redraw, "redraw", false, "run nothing, and rewrite the page and the charts from the results")
	_ = flags.Parse(args) // exits on an error
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q; pick workloads with -run", flags.Arg(0))
	case o.runs < 1:
		return o, fmt.Errorf("-runs is %d, want 1 or more", o.runs)
	case o.troubleRuns < 1:
		return o, fmt.Errorf("-trouble-runs is %d, want 1 or more", o.troubleRuns)
	case o.limit <= 0 || o.limit > 10*time.Minute:
		return o, fmt.Errorf("-limit is %v, want more than 0 and at most 10m", o.limit)
	case o.shrink < 1:
		return o, fmt.Errorf("-shrink is %d, want 1 or more", o.shrink)
	case o.shrink > 1 && filepath.Clean(o.dir) == docsDir:
		return o, errors.New("-shrink would overwrite the published figures; give -dir another folder")
	}
	if o.specs, err = workload.Pick(*specs, workload.All(), func(s workload.Spec) string { return s.Name }); err != nil {
		return o, fmt.Errorf("-run: %w", err)
	}
	if o.entrants, err = workload.Pick(*names, entrants, func(e entrant) string { return e.name }); err != nil {
		return o, fmt.Errorf("-contenders: %w", err)
	}
	if info, err := os.Stat(o.dir); err != nil || !info.IsDir() {
		return o, fmt.Errorf("-dir is %q, which is no folder; create it, or run from the root of the repository", o.dir)
	}
	return o, nil
}

func run(ctx context.Context, args []string, out io.Writer) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	// This redraws, and finds a bad file before a long run does.
	all, err := publish(o.dir, nil)
	if err != nil {
		return err
	}
	if !o.redraw {
		err := withArena(ctx, o, out, func(a *arena) error {
			// A workload that cannot be run loses only itself.
			var errs []error
			for _, spec := range o.specs {
				newer, err := a.contest(ctx, spec)
				if err != nil {
					fmt.Fprintf(out, "%-8s %v\n", spec.Name, err)
					errs = append(errs, fmt.Errorf("%s: %w", spec.Name, err))
				}
				if all, err = publish(o.dir, newer); err != nil || ctx.Err() != nil {
					return errors.Join(append(errs, err, ctx.Err())...)
				}
			}
			return errors.Join(errs...)
		})
		if err != nil {
			return err
		}
	}
	if len(all) == 0 {
		return fmt.Errorf("there are no results in %s", filepath.Join(o.dir, resultsFile))
	}
	goals := all.goals()
	fmt.Fprintln(out)
	for _, g := range goals {
		fmt.Fprintf(out, "%-8s %-60s %7s  %-15s %s\n", g.workload, g.what, number(g.value), g.target.Text, g.verdict())
	}
	fmt.Fprintf(out, "\n%s; see %s\n", tally(goals), filepath.Join(o.dir, pageFile))
	return nil
}

// publish merges newer into the results in dir, and rewrites the page and the
// charts from them, if there are any.
func publish(dir string, newer results) (results, error) {
	all, err := loadResults(filepath.Join(dir, resultsFile))
	if err != nil {
		return nil, err
	}
	text, err := loadPage(filepath.Join(dir, pageFile))
	if all = all.merged(newer); err != nil || len(all) == 0 {
		return nil, err
	}
	return all, errors.Join(
		all.save(filepath.Join(dir, resultsFile)),
		text.save(filepath.Join(dir, pageFile), all),
		saveChart(filepath.Join(dir, chartFile), all),
		saveTimeline(filepath.Join(dir, timelineFile), all),
	)
}
