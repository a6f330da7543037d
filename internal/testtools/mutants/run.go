package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"
)

const (
	soundTimeout = 3 * time.Minute // of tests without a mutant
	slowdown     = 5               // with one they may take this many times as long as they did, and the grace
)

// runner runs mutants against the repository at root.
type runner struct {
	root  string
	jobs  int
	grace time.Duration // a mutant that makes its tests hang is caught
	out   io.Writer
}

// session is what the mutants of one run have in common.
type session struct {
	builder
	grace    time.Duration
	binaries map[string]string // the shared build, by package
	sound    map[selection]func() (time.Duration, error)
}

// run reports on each mutant, and fails unless all were caught.
func (r runner) run(ctx context.Context, mutants []mutant) error {
	root, err := filepath.Abs(r.root)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "mutants")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := session{builder{root, dir}, r.grace, map[string]string{}, map[selection]func() (time.Duration, error){}}
	bugs, originals, err := s.plant(mutants)
	if err != nil {
		return err
	}
	queue := make(chan *bug, len(bugs))
	for _, b := range bugs {
		if pkg := b.tests.pkg; s.binaries[pkg] == "" {
			if s.binaries[pkg], err = s.shared(ctx, pkg, bugs, originals); err != nil {
				return err
			}
		}
		s.sound[b.tests] = sync.OnceValues(func() (time.Duration, error) { return s.passes(ctx, b.tests) })
		queue <- b
	}
	close(queue)

	var mu sync.Mutex // guards out and caught
	var caught int
	var workers sync.WaitGroup
	for range r.jobs {
		workers.Go(func() {
			for b := range queue {
				how, err := s.catch(ctx, b)
				if ctx.Err() != nil {
					return
				}
				mu.Lock()
				if err == nil {
					caught++
					fmt.Fprintf(r.out, "caught  %s (%s)\n", b.name, how)
				} else {
					fmt.Fprintf(r.out, "FAILED  %s (%s): %v\n", b.name, b.place, err)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	if caught < len(bugs) {
		return errors.Join(fmt.Errorf("only %d of %d were caught", caught, len(bugs)), ctx.Err())
	}
	fmt.Fprintf(r.out, "all %d were caught\n", caught)
	return nil
}

// passes times the tests with no mutant switched on. A test that fails anyway would seem to catch everything.
func (s session) passes(ctx context.Context, tests selection) (time.Duration, error) {
	result, err := s.test(ctx, s.binaries[tests.pkg], tests, 0, soundTimeout)
	if err == nil && result.failure != "" {
		err = fmt.Errorf("its tests fail without it (%s):\n%s", result.failure, result.output)
	}
	return result.took, err
}

// catch says how the bug was caught, and at what cost.
func (s session) catch(ctx context.Context, b *bug) (how string, err error) {
	if b.err != nil {
		return "", b.err
	}
	usual, err := s.sound[b.tests]()
	if err != nil {
		return "", err
	}
	binary, note := s.binaries[b.tests.pkg], ""
	if !b.shares {
		if binary, err = s.build(ctx, b.tests.pkg, map[string]string{b.file: b.text}); err != nil {
			return "", fmt.Errorf("it does not compile: %w", err)
		}
		defer os.RemoveAll(filepath.Dir(binary))
		note = ", in a build of its own"
	}
	result, err := s.test(ctx, binary, b.tests, b.id, s.grace+slowdown*usual)
	if err == nil && result.failure == "" {
		err = fmt.Errorf("it survived %s %s", b.tests.pkg, b.tests.pattern)
	}
	return fmt.Sprintf("%s, %.1fs, %.1fs without it%s", result.failure, result.took.Seconds(), usual.Seconds(), note), err
}

type result struct {
	failure string // the first test that failed, or how the binary ended; empty if all passed
	output  string
	took    time.Duration
}

var failedTest = regexp.MustCompile(`^\x16--- FAIL: (\S+)`)

// test runs a test binary, with the mutant of that id switched on, until a test fails. Its error says why no test ran.
func (s session) test(ctx context.Context, binary string, tests selection, id int, timeout time.Duration) (r result, err error) {
	ctx, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	// Only this format reports a subtest at once. -test.failfast would let all the parallel ones finish.
	cmd := exec.CommandContext(ctx, binary, "-test.v=test2json", "-test.run", tests.pattern)
	cmd.Dir = filepath.Join(s.root, tests.pkg)
	// rapid would shrink each failure, and leave a file in the tree for it.
	cmd.Env = append(cmd.Environ(), fmt.Sprintf("%s=%d", switchVariable, id), "TMPDIR="+s.dir, "RAPID_NOFAILFILE=true", "RAPID_SHRINKTIME=0s")
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return r, err
	}
	cmd.Stderr = cmd.Stdout
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return r, err
	}
	var output strings.Builder
	for lines := bufio.NewReader(stdout); err == nil && r.failure == ""; {
		var line string
		line, err = lines.ReadString('\n')
		output.WriteString(line)
		if match := failedTest.FindStringSubmatch(line); match != nil {
			r.failure = match[1]
			stop()
		}
	}
	switch exit := cmd.Wait(); {
	case r.failure != "" || exit == nil:
	case ctx.Err() != nil:
		r.failure = "a hang"
	default:
		r.failure = "a crash"
	}
	r.output, r.took = strings.ReplaceAll(output.String(), "\x16", ""), time.Since(began)
	if strings.Contains(r.output, "testing: warning: no tests to run") {
		return r, fmt.Errorf("no test of %s ran for %q", tests.pkg, tests.pattern)
	}
	return r, nil
}
