package exampletest

import (
	"context"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/sluice/sluice/examples/internal/cli"
)

const childVariable = "EXAMPLETEST_CHILD"

// Main is the TestMain of a package that uses Child: in a child it runs the
// program instead of the tests.
func Main(m *testing.M, main func()) {
	if os.Getenv(childVariable) == "" {
		m.Run()
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends when the parent does
		os.Exit(3)
	}()
	main()
}

// Child returns the program under test as a process of its own, which sees env
// and no other variable. Interrupting it sends the signal.
func Child(env map[string]string, signal os.Signal) cli.Program {
	return func(ctx context.Context, p cli.Process) error {
		cmd := exec.CommandContext(ctx, Must(os.Executable()), p.Args...)
		cmd.Env = []string{childVariable + "=1"}
		for name, value := range env {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		cmd.Stdout, cmd.Stderr = p.Stdout, p.Stderr
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(signal) }, patience
		defer Must(cmd.StdinPipe()).Close()
		if err := cmd.Run(); cmd.ProcessState == nil || !cmd.ProcessState.Success() {
			return err
		}
		return nil
	}
}
