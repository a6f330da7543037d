//go:build unix

// Withpostgres runs a command with DATABASE_URL set to a throwaway PostgreSQL
// server, which it starts first and stops afterwards, also when the command
// fails or a signal arrives. If DATABASE_URL is already set it starts nothing.
// It exits with the command's status.
//
//	go run ./integration/cmd/withpostgres -- go test -tags integration ./examples/scheduler
//
// Without a command it starts a server, prints its URL and runs until interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/integration/internal/child"
	"github.com/sluice/sluice/integration/internal/postgres"
)

// How long a signalled command gets to clean up before it is killed. It is less
// than withkafka allows, so that inside withkafka the server is still removed.
const grace = 25 * time.Second

func main() {
	flag.Usage = func() { fmt.Fprintln(os.Stderr, "usage: withpostgres [-- command [arguments]]") }
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var err error
	if flag.NArg() == 0 {
		err = serve(ctx)
	} else {
		err = wrap(ctx, flag.Args())
	}
	stop()
	if err == nil {
		return
	}
	fmt.Fprintln(os.Stderr, "withpostgres:", err)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 0 {
		os.Exit(exit.ExitCode())
	}
	os.Exit(1)
}

func serve(ctx context.Context) error {
	server, err := postgres.Start(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("export DATABASE_URL='%s'\n", server.URL)
	fmt.Fprintln(os.Stderr, "withpostgres: Ctrl-C stops the server and removes its data")
	select {
	case <-ctx.Done():
	case <-server.Exited():
		err = fmt.Errorf("the server exited\n%s", server.Log())
	}
	return errors.Join(err, server.Stop())
}

func wrap(ctx context.Context, args []string) (err error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	if cmd.Err != nil {
		return cmd.Err
	}
	if strings.TrimSpace(os.Getenv("DATABASE_URL")) == "" {
		server, startErr := postgres.Start(ctx)
		if startErr != nil {
			return startErr
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
		cmd.Env = append(os.Environ(), "DATABASE_URL="+server.URL)
	}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, grace
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	process, err := child.Start(cmd)
	if err == nil {
		err = process.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	return nil
}
