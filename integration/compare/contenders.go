package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

// The names of the contenders, in flags and in the results file.
const (
	sluice           = "sluice"
	parallelConsumer = "parallel-consumer"
	hashLanes        = "hash-lanes"
	perPartition     = "per-partition"
	plainPoll        = "poll"
	shareGroup       = "share-group"
)

// entrant is a contender as the comparison knows it.
type entrant struct {
	name, title string
	// member is nil for the one that the Java driver runs.
	member contender.Member
	// only says which workloads it takes part in. With nil it runs all.
	only func(workload.Spec) bool
	// yardstick marks one that runs no handlers in parallel, and is nobody's rival.
	yardstick bool
	// steady marks one whose rate is plain to see early on, and so low that on
	// a backlog it is cut off at a fifth of the limit.
	steady bool
}

var entrants = []entrant{
	{name: sluice, title: "sluice", member: contender.Sluice(nil)},
	{name: parallelConsumer, title: "Parallel Consumer"},
	{name: hashLanes, title: "Hash lanes", member: contender.HashLanes},
	{name: perPartition, title: "Goroutine per partition", member: contender.PerPartition, steady: true, only: hasNoTrouble},
	{name: shareGroup, title: "Share group, unordered", member: contender.ShareGroup, only: among(workload.W2, workload.W5, workload.W12)},
	{name: plainPoll, title: "Plain PollFetches", member: contender.Poll, yardstick: true, only: among(workload.W5)},
}

func hasNoTrouble(spec workload.Spec) bool { return spec.Trouble == nil }

func among(specs ...workload.Spec) func(workload.Spec) bool {
	return func(spec workload.Spec) bool {
		return slices.ContainsFunc(specs, func(s workload.Spec) bool { return s.Name == spec.Name })
	}
}

func (e entrant) runs(spec workload.Spec) bool { return e.only == nil || e.only(spec) }

func (e entrant) isJava() bool { return e.member == nil }

// contenderEnv makes this program the process of the Go contender that it names.
const contenderEnv = "SLUICE_COMPARE_CONTENDER"

// startGo starts the process of a Go contender.
func startGo(e entrant) (*process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), contenderEnv+"="+e.name)
	return startProcess(cmd)
}

// serveIfContender returns only if this process is not a contender's.
func serveIfContender() {
	for _, e := range entrants {
		if e.name != os.Getenv(contenderEnv) || e.isJava() {
			continue
		}
		if err := serve(e.member, os.Stdin, os.Stdout); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", e.name, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

// serve answers each job with its trace, as the Java driver does.
func serve(member contender.Member, in io.Reader, out io.Writer) error {
	for jobs := json.NewDecoder(in); ; {
		var job contender.Job
		if err := jobs.Decode(&job); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		trace, err := contender.Drive(context.Background(), member, job)
		if err != nil {
			return err
		}
		if err := trace.Write(out); err != nil {
			return err
		}
	}
}
