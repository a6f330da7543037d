// Package cli is the process plumbing that the example programs share: signals,
// exit codes, and flags that fall back on the environment.
package cli

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"unicode"

	"golang.org/x/term"
)

// Process is what a program gets from outside. A test makes its own.
type Process struct {
	Args           []string
	Getenv         func(string) string
	Stdout, Stderr io.Writer
}

// Program is the body of a main function. Its context ends on SIGINT or SIGTERM.
type Program func(context.Context, Process) error

// Main runs the program and exits: with 2 after bad settings, with 1 after any
// other error.
func Main(program Program) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // so that a second signal kills at once
	err := program(ctx, Process{Args: os.Args[1:], Getenv: os.Getenv, Stdout: os.Stdout, Stderr: os.Stderr})
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	name := filepath.Base(os.Args[0])
	for line := range strings.SplitSeq(err.Error(), "\n") {
		fmt.Fprintf(os.Stderr, "%s: %s\n", name, Printable(line))
	}
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintf(os.Stderr, "Run %s -h to list the settings.\n", name)
		os.Exit(2)
	}
	os.Exit(1)
}

// Logger logs to the standard error, from the given level up.
func (p Process) Logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(p.Stderr, &slog.HandlerOptions{Level: level}))
}

// Columns returns the width of the terminal on the standard output, or 0 if
// there is none that can be redrawn.
func (p Process) Columns() int {
	f, ok := p.Stdout.(*os.File)
	if !ok || p.Getenv("TERM") == "dumb" {
		return 0
	}
	columns, _, err := term.GetSize(int(f.Fd()))
	if err != nil {
		return 0
	}
	return columns
}

// Printable quotes text that holds anything a terminal might act on.
func Printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}
