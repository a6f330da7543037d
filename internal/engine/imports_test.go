package engine_test

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestImportsGoOneWay lists, for each package below the engine, those of its siblings that it may
// use. None may use the engine or anything that does I/O.
func TestImportsGoOneWay(t *testing.T) {
	const module = "github.com/sluice/sluice/"
	passive := []string{"commit", "ordering", "rebalance", "internal/records"}
	siblings := map[string][]string{
		"ledger":         {"ledger/parking", "limit", "line", "mail", "retry"},
		"ledger/parking": {},
		"flow":           {"mail"},
		"hunt":           {"mail"},
		"retry":          {"mail", "window"},
		"window":         {"line"},
		"tenant":         {"line", "window"},
		"limit":          {"line"},
		"line":           {},
		"mail":           {},
		"share":          {"line"},
		"throttle":       {},
	}
	err := filepath.WalkDir(".", func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() || dir == "." || strings.Contains(dir, "testdata") {
			return err
		}
		allowed, listed := siblings[filepath.ToSlash(dir)]
		if !listed {
			t.Errorf("package %s is not in this test's list", dir)
		}
		pkg, err := build.ImportDir(dir, 0)
		if err != nil {
			return err
		}
		for _, path := range pkg.Imports {
			own, isOwn := strings.CutPrefix(path, module)
			if isOwn && !slices.Contains(passive, own) && !slices.Contains(allowed, strings.TrimPrefix(own, "internal/engine/")) {
				t.Errorf("package %s imports %s", dir, own)
			}
		}
		if slices.Contains(slices.Concat(pkg.TestImports, pkg.XTestImports), module+"internal/engine") {
			t.Errorf("the tests of package %s build an engine", dir)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
