package main

import (
	"bufio"
	"bytes"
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
const stuckAfter = 45 * time.Second

// logTail is how many bytes of a failed process's log are shown.
const logTail = 4000

// process is a contender that takes jobs on its standard input and answers
// each with a trace.
type process struct {
	*child.Process
	pid int
	in  io.Writer
	out *bufio.Reader
	// log is shown only after a failure, since Parallel Consumer prints stack
	// traces even as it closes cleanly. It may be read once the process has ended.
	log      *bytes.Buffer
	patience time.Duration // stuckAfter, but for tests
}

func startProcess(cmd *exec.Cmd) (*process, error) {
	var log bytes.Buffer
	cmd.Stderr = &log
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
	return &process{started, cmd.Process.Pid, in, bufio.NewReader(out), &log, stuckAfter}, nil
}

// failure is a contender's own: its process died, or did not answer in time.
type failure struct {
	what   string // in a few words, for the page
	detail string
}

func (f *failure) Error() string { return f.what + ": " + f.detail }

// do has the process run job. It kills the process if ctx ends, or if the job
// fails, and then the error is a *failure.
func (p *process) do(ctx context.Context, job contender.Job) (workload.Trace, error) {
	patient, cancel := context.WithTimeout(ctx, job.Limit+p.patience)
	defer cancel()
	defer context.AfterFunc(patient, p.Kill)()
	var trace workload.Trace
	err := json.NewEncoder(p.in).Encode(job)
	if err == nil {
		trace, err = workload.ReadTrace(p.out, job.Records)
	}
	if err == nil {
		return trace, nil
	}
	p.Kill()
	log, what := p.log.Bytes(), "crashed"
	switch {
	case ctx.Err() != nil:
		return trace, context.Cause(ctx)
	case bytes.Contains(log, []byte("OutOfMemoryError")):
		what = "ran out of memory"
	case patient.Err() != nil:
		what = "stalled"
	}
	return trace, &failure{what, fmt.Sprintf("%v\n%s", err, log[max(0, len(log)-logTail):])}
}

func (p *process) hasEnded() bool {
	select {
	case <-p.Done():
		return true
	default:
		return false
	}
}

// forgetPeak makes peakMiB start again from what is resident now.
func (p *process) forgetPeak() {
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.pid), []byte("5"), 0) // only Linux has either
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
