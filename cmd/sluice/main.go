// Sluice looks into a consumer group and its dead letters, and mends them. It
// works from Kafka alone. The manual is docs/command.md.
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

	"github.com/sluice/sluice/internal/report/printable"
)

// process is what the program gets from outside. A test makes its own.
type process struct {
	getenv         func(string) string
	stdout, stderr io.Writer
}

// A command declares its flags, checks them, and then does its work.
type command interface {
	declare(*flag.FlagSet)
	check() error
	run(context.Context, *session) error
}

var commands = []struct {
	name, about string
	new         func() command
}{
	{"lag", "Show what a group has left to do, and what holds it back.", func() command { return new(lag) }},
	{"serve", "Serve what groups have left to do, for Prometheus and for KEDA.", func() command { return new(serve) }},
	{"dead", "List dead letters, or count them by error.", func() command { return new(dead) }},
	{"redrive", "Send dead letters back to where they came from.", func() command { return new(redrive) }},
	{"skip", "Mark one record as finished in the commit of a stopped group.", func() command { return new(skip) }},
	{"scheduler", "Deliver records at the times that their headers ask for.", func() command { return new(scheduler) }},
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills at once
	os.Exit(run(ctx, process{os.Getenv, os.Stdout, os.Stderr}, os.Args[1:]))
}

// run returns the exit status: 2 after bad settings, and 1 after any other error.
func run(ctx context.Context, p process, args []string) int {
	if len(args) == 0 {
		listCommands(p.stderr)
		return 2
	}
	name := strings.ToLower(args[0])
	for _, c := range commands {
		if c.name != name {
			continue
		}
		cmd, s := c.new(), &session{process: p}
		switch err := s.parse(cmd, c.about, args[1:]); {
		case errors.Is(err, flag.ErrHelp):
			return 0
		case err != nil:
			p.complain(err)
			fmt.Fprintf(p.stderr, "Run \"sluice %s --help\" to list the settings.\n", name)
			return 2
		}
		defer s.close()
		if err := cmd.run(ctx, s); err != nil {
			p.complain(err)
			return 1
		}
		return 0
	}
	if name = strings.TrimLeft(name, "-"); name == "help" || name == "h" {
		listCommands(p.stdout)
		return 0
	}
	p.complain(fmt.Errorf("%q is not a command, and the command comes first", args[0]))
	listCommands(p.stderr)
	return 2
}

func listCommands(w io.Writer) {
	fmt.Fprint(w, "Usage: sluice COMMAND --brokers host:port [settings]\n\n")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-10s %s\n", c.name, c.about)
	}
	fmt.Fprint(w, "\nRun \"sluice COMMAND --help\" to list a command's settings.\n")
}

func (p process) complain(err error) {
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintf(p.stderr, "sluice: %s\n", printable.Text(line))
	}
}

// require returns the problem as an error, unless ok.
func require(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}
