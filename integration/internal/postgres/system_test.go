//go:build unix

package postgres

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFindsTheNewestVersionOrSaysWhatToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	root := t.TempDir()
	if _, err := findPrograms(root); err == nil || !strings.Contains(err.Error(), "apt-get install postgresql") {
		t.Errorf("with nothing installed: got %v, want what to install", err)
	}

	for _, version := range []string{"9.6", "15", "13"} {
		bin := filepath.Join(root, version, "bin")
		if err := os.MkdirAll(bin, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(bin, "postgres"), nil, 0o755); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := findPrograms(root); got != filepath.Join(root, "15", "bin") {
		t.Errorf("got %q, %v; want version 15", got, err)
	}
}
