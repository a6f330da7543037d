//go:build unix

package postgres

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
)

// debianPrograms is where Debian and Ubuntu keep the server, off the PATH.
const debianPrograms = "/usr/lib/postgresql"

// findPrograms returns the folder that holds initdb and postgres: the one on
// the PATH, or else the newest version under root.
func findPrograms(root string) (string, error) {
	if server, err := exec.LookPath("postgres"); err == nil {
		if server, err = filepath.EvalSymlinks(server); err == nil {
			return filepath.Dir(server), nil
		}
	}
	servers, err := filepath.Glob(filepath.Join(root, "*", "bin", "postgres"))
	if err != nil || len(servers) == 0 {
		return "", errors.New("found no PostgreSQL server: install one (on Debian or Ubuntu, `apt-get install postgresql`; " +
			"elsewhere, put postgres on the PATH), or set DATABASE_URL")
	}
	version := func(server string) float64 {
		v, _ := strconv.ParseFloat(filepath.Base(filepath.Dir(filepath.Dir(server))), 64) // any other name sorts first
		return v
	}
	newest := slices.MaxFunc(servers, func(a, b string) int { return cmp.Compare(version(a), version(b)) })
	return filepath.Dir(newest), nil
}

// unprivileged returns nil, unless this process is root, which PostgreSQL
// refuses to run as. Then it returns another account and gives it the paths.
func unprivileged(paths ...string) (*syscall.Credential, error) {
	if os.Geteuid() != 0 {
		return nil, nil
	}
	account, err := user.Lookup("postgres")
	if err != nil {
		if account, err = user.Lookup("nobody"); err != nil {
			return nil, fmt.Errorf("it does not run as root, and there is no account postgres or nobody: %w", err)
		}
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	if err := errors.Join(uidErr, gidErr); err != nil {
		return nil, err
	}
	for _, path := range paths {
		if err := os.Chown(path, uid, gid); err != nil {
			return nil, err
		}
	}
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, nil
}
