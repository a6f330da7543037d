//go:build unix

// Package postgres runs a throwaway PostgreSQL server: on loopback, on a free
// port, with a random password and its data in a temporary folder.
//
// The server keeps PostgreSQL's default durability, so that what is measured
// against it pays for its commits.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/integration/internal/child"
)

const (
	host         = "127.0.0.1"
	startTimeout = time.Minute
	stopTimeout  = 10 * time.Second
)

// Server is a running server. Its owner must call Stop.
type Server struct {
	// URL connects to it as the superuser.
	URL string

	dir     string
	process *child.Process // nil until started
}

// Start returns a server that accepts connections. The context bounds only the
// start; after an error nothing is left behind.
func Start(ctx context.Context) (*Server, error) {
	bin, err := findPrograms(debianPrograms)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "sluice-postgres-")
	if err != nil {
		return nil, fmt.Errorf("make a folder for PostgreSQL: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	s := &Server{dir: dir}
	if err := s.start(ctx, bin); err != nil {
		return nil, errors.Join(fmt.Errorf("start PostgreSQL: %w", err), s.Stop())
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, bin string) error {
	// Loopback is open to every local user, and a superuser can run programs.
	password := rand.Text()
	if err := os.WriteFile(s.path("password"), []byte(password), 0o600); err != nil {
		return err
	}
	account, err := unprivileged(s.dir, s.path("password"))
	if err != nil {
		return err
	}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, name), args...)
		cmd.Dir = s.dir
		// In a process group of its own the server does not see a terminal's
		// Ctrl-C, so its clients can still clean up.
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: account, Setpgid: true}
		return cmd
	}

	// initdb takes about a second. Killed, it would leave a child writing to the folder.
	out, err := command("initdb", "--pgdata=data", "--username=postgres", "--pwfile=password",
		"--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb in %s: %w\n%s", s.dir, err, out)
	}

	port, err := freePort()
	if err != nil {
		return err
	}
	log, err := os.Create(s.path("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	server := command("postgres", "-D", "data", "-h", host, "-p", port, "-c", "unix_socket_directories=")
	server.Stdout, server.Stderr = log, log
	if s.process, err = child.Start(server); err != nil {
		return err
	}
	s.URL = fmt.Sprintf("postgres://postgres:%s@%s/postgres?sslmode=disable", password, net.JoinHostPort(host, port))
	return s.waitReady(ctx)
}

// waitReady reads the status line of the server's lock file, as pg_ctl does.
func (s *Server) waitReady(ctx context.Context) error {
	const statusLine = 7
	for {
		lock, _ := os.ReadFile(s.path("data/postmaster.pid")) // missing at first
		if lines := strings.Split(string(lock), "\n"); len(lines) > statusLine && strings.TrimSpace(lines[statusLine]) == "ready" {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w\n%s", context.Cause(ctx), s.Log())
		case <-s.Exited():
			return fmt.Errorf("the server exited\n%s", s.Log())
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Exited is closed when the server has ended, whether or not Stop ended it.
func (s *Server) Exited() <-chan struct{} { return s.process.Done() }

// Log returns what the server has logged.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.path("log")) // it only adds detail to another error
	return string(log)
}

// Stop ends the server and removes its data.
func (s *Server) Stop() error {
	if s.process != nil {
		// SIGQUIT skips the checkpoint, which the data does not need.
		s.process.Signal(syscall.SIGQUIT)
		kill := time.AfterFunc(stopTimeout, s.process.Kill)
		<-s.Exited()
		kill.Stop()
	}
	return os.RemoveAll(s.dir)
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func freePort() (string, error) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(host)})
	if err != nil {
		return "", fmt.Errorf("find a free port: %w", err)
	}
	return strconv.Itoa(l.Addr().(*net.TCPAddr).Port), l.Close()
}
