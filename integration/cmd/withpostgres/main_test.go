//go:build unix && integration

package main

import (
	"bufio"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// The test binary doubles as the program, so that it can be sent signals.
func TestMain(m *testing.M) {
	if os.Getenv("WITHPOSTGRES_MAIN") != "" {
		main()
		return
	}
	m.Run()
}

func program(t *testing.T, databaseURL string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), "WITHPOSTGRES_MAIN=1", "DATABASE_URL="+databaseURL)
	cmd.Stderr = t.Output()
	return cmd
}

func TestServerIsRemovedHoweverTheProgramEnds(t *testing.T) {
	const announce = `echo "export DATABASE_URL='$DATABASE_URL'"; `
	for name, c := range map[string]struct {
		args   []string
		signal os.Signal // without one, the command's input is closed
		status int
	}{
		"command fails":      {[]string{"--", "sh", "-c", announce + "cat; exit 7"}, nil, 7},
		"command terminated": {[]string{"--", "sh", "-c", announce + "exec cat"}, syscall.SIGTERM, 1},
		"no command":         {nil, os.Interrupt, 0},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := program(t, "", c.args...)
			stdin, inErr := cmd.StdinPipe()
			stdout, outErr := cmd.StdoutPipe()
			if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
				t.Fatal(err)
			}
			line, err := bufio.NewReader(stdout).ReadString('\n')
			if err != nil {
				t.Fatalf("no URL: %v, %v", err, cmd.Wait())
			}
			url := strings.Trim(strings.TrimPrefix(line, "export DATABASE_URL="), "'\n")
			out, err := exec.Command("psql", "-XAtw", "-d", url, "-c", "SHOW listen_addresses", "-c", "SHOW data_directory",
				"-c", "SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)").CombinedOutput()
			facts := strings.Split(strings.TrimSpace(string(out)), "\n")
			if err != nil || len(facts) != 3 || facts[0] != "127.0.0.1" {
				t.Fatalf("psql: %v\n%s\nwant 127.0.0.1, a folder and a process id", err, out)
			}

			if c.signal == nil {
				err = stdin.Close()
			} else {
				err = cmd.Process.Signal(c.signal)
			}
			if err := errors.Join(err, cmd.Wait()); cmd.ProcessState.ExitCode() != c.status {
				t.Errorf("ended with %v, want status %d", err, c.status)
			}
			if _, err := os.Stat(facts[1]); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("%s is still there: %v", facts[1], err)
			}
			if exec.Command("sh", "-c", `kill -0 "$0"`, facts[2]).Run() == nil {
				t.Errorf("process %s is still there", facts[2])
			}
		})
	}
}

func TestGivenURLIsPassedOn(t *testing.T) {
	out, err := program(t, "given", "--", "sh", "-c", `echo "$DATABASE_URL"`).Output()
	if err != nil || string(out) != "given\n" {
		t.Errorf("the command saw %q (%v), want the given value", out, err)
	}
}
