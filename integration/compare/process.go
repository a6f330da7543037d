package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/sluice/sluice/integration/internal/child"
	"github.com/sluice/sluice/integration/internal/contender"
	"github.com/sluice/sluice/integration/internal/workload"
)

// stuckAfter is how long past its limit a job may take to be answered.
const stuckAfter = 90 * time.Second

// process is a contender that takes jobs on its standard input and answers
// each with a trace.
type process struct {
	*child.Process
	pid int
	in  io.Writer
	out *bufio.Reader
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	started, err := child.Start(cmd)
	if err != nil {
		return nil, err
	}
	return &process{started, cmd.Process.Pid, in, bufio.NewReader(out)}, nil
}

// do has the process run job. It kills the process if ctx ends first.
func (p *process) do(ctx context.Context, job contender.Job) (workload.Trace, error) {
	patience := job.Limit + stuckAfter
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("no answer in %v", patience))
	defer cancel()
	defer context.AfterFunc(ctx, p.Kill)()
	if err := json.NewEncoder(p.in).Encode(job); err != nil {
		return workload.Trace{}, fmt.Errorf("sending a job: %w", err)
	}
	trace, err := workload.ReadTrace(p.out, job.Records)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return trace, err
}

// peakMiB returns the most memory that has been resident, or 0 if the system is
// not Linux. The figure from wait4 will not do: it starts at the parent's.
func (p *process) peakMiB() float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib / 1024
}
