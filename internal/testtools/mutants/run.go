package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// runner runs mutants against the repository at root.
type runner struct {
	root    string
	jobs    int
	timeout time.Duration // of one test binary; a mutant that makes its tests hang is caught
	out     io.Writer
}

// run reports on each mutant, and fails unless all were caught.
func (r runner) run(ctx context.Context, mutants []mutant) error {
	// A test that fails anyway would seem to catch everything.
	sound := map[selection]func() error{}
	queue := make(chan mutant, len(mutants))
	for _, m := range mutants {
		sound[m.tests] = sync.OnceValue(func() error { return r.passes(ctx, m.tests) })
		queue <- m
	}
	close(queue)

	var mu sync.Mutex // guards out and caught
	var caught int
	var workers sync.WaitGroup
	for range r.jobs {
		workers.Go(func() {
			for m := range queue {
				began := time.Now()
				by, err := r.catch(ctx, m)
				if err == nil {
					err = sound[m.tests]()
				}
				if ctx.Err() != nil {
					return
				}
				mu.Lock()
				if err == nil {
					caught++
					fmt.Fprintf(r.out, "caught  %s (%s, %v)\n", m.name, by, time.Since(began).Round(time.Second))
				} else {
					fmt.Fprintf(r.out, "FAILED  %s (%s): %v\n", m.name, m.place, err)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	if caught < len(mutants) {
		return errors.Join(fmt.Errorf("only %d of %d were caught", caught, len(mutants)), ctx.Err())
	}
	fmt.Fprintf(r.out, "all %d were caught\n", caught)
	return nil
}

// passes checks the tests on the source as it is.
func (r runner) passes(ctx context.Context, tests selection) error {
	result, err := r.test(ctx, tests)
	if err == nil && result.failed {
		return fmt.Errorf("its tests fail without it:\n%s", result.output)
	}
	return err
}

// catch returns the first test that the mutant makes fail, or an error.
func (r runner) catch(ctx context.Context, m mutant) (by string, err error) {
	text, err := m.apply(r.root)
	if err != nil {
		return "", fmt.Errorf("it no longer applies: %w", err)
	}
	original, err := filepath.Abs(filepath.Join(r.root, m.file))
	if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "mutant")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	mutated, overlay := filepath.Join(dir, filepath.Base(m.file)), filepath.Join(dir, "overlay.json")
	replace, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: mutated}})
	if err := errors.Join(err, os.WriteFile(mutated, []byte(text), 0o600), os.WriteFile(overlay, replace, 0o600)); err != nil {
		return "", err
	}
	result, err := r.test(ctx, m.tests, "-overlay", overlay, "-count=1")
	if err == nil && !result.failed {
		return "", fmt.Errorf("it survived %s %s", m.tests.pkg, m.tests.pattern)
	}
	return cmp.Or(result.firstFailed, "a crash or hang"), err
}

type result struct {
	failed      bool
	firstFailed string
	output      string
}

// test runs go test. Its error says why no test ran.
func (r runner) test(ctx context.Context, tests selection, flags ...string) (result, error) {
	// The linker is much of a run's cost, and needs less time without debug tables.
	args := append([]string{"test", "-json", "-vet=off", "-ldflags=-s -w", "-failfast", "-timeout", r.timeout.String(), "-run", tests.pattern}, flags...)
	cmd := exec.CommandContext(ctx, "go", append(args, tests.pkg)...)
	var stderr bytes.Buffer
	// rapid would shrink each failure, and leave a file in the tree for it.
	cmd.Dir, cmd.Stderr, cmd.Env = r.root, &stderr, append(cmd.Environ(), "RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=0s")
	stdout, exit := cmd.Output()

	var output strings.Builder
	var ran, unbuilt bool
	var firstFailed string
	for events := json.NewDecoder(bytes.NewReader(stdout)); events.More(); {
		var event struct{ Action, Test, Output string }
		if err := events.Decode(&event); err != nil {
			return result{}, fmt.Errorf("reading the output of go test: %w", err)
		}
		output.WriteString(event.Output)
		if event.Action == "fail" {
			firstFailed = cmp.Or(firstFailed, event.Test)
		}
		ran, unbuilt = ran || event.Action == "run", unbuilt || event.Action == "build-fail"
	}
	switch {
	case unbuilt:
		return result{}, fmt.Errorf("it does not compile:\n%s", &output)
	case !ran:
		return result{}, errors.Join(fmt.Errorf("no test of %s ran for %q:\n%s%s", tests.pkg, tests.pattern, &output, &stderr), exit)
	}
	return result{failed: exit != nil, firstFailed: firstFailed, output: output.String()}, nil
}
