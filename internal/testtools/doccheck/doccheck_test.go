// Package doccheck keeps the manual's code and links working.
package doccheck

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

const root = "../../.."

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	link    = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading = regexp.MustCompile(`(?m)^#+ (.*)`)
	// An anchor is its heading in lower case, without these, and with hyphens for spaces.
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

// importable is what a block without a package clause may use.
var importable = []string{
	"context", "errors", "fmt", "hash/crc32", "hash/fnv", "log/slog", "net/http", "os", "os/signal", "strconv", "sync", "syscall", "testing", "testing/synctest", "time",
	"github.com/twmb/franz-go/pkg/kadm", "github.com/twmb/franz-go/pkg/kgo", "golang.org/x/time/rate",
	"github.com/sluice/sluice/ordering", "github.com/sluice/sluice/parallel",
	"github.com/sluice/sluice/parallel/paralleltest", "github.com/sluice/sluice/parallel/status",
	"github.com/sluice/sluice/parallel/schedule",
}

func pages(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		names, err := filepath.Glob(filepath.Join(root, pattern))
		must(t, err)
		for _, name := range names {
			text, err := os.ReadFile(name)
			must(t, err)
			texts[name] = string(text)
		}
	}
	return texts
}

// Each block is a package in a module that joins a copy of the workspace, so one run of vet sees all.
func TestGoBlocksCompile(t *testing.T) {
	dir, blocks := t.TempDir(), 0
	for name, text := range pages(t) {
		for i, block := range goBlock.FindAllStringSubmatch(text, -1) {
			file := filepath.Join(dir, fmt.Sprintf("%s_%d", filepath.Base(name), i+1), "block.go")
			must(t, os.Mkdir(filepath.Dir(file), 0o700))
			must(t, os.WriteFile(file, []byte(wholeFile(t, file, block[1])), 0o600))
			blocks++
		}
	}
	if blocks == 0 {
		t.Fatal("the manual has no Go block")
	}
	modules := strings.Split(strings.TrimSpace(goCommand(t, root, "list", "-m", "-f", "{{.Dir}}")), "\n")
	goCommand(t, dir, "mod", "init", "manual")
	goCommand(t, dir, append([]string{"work", "init", "."}, modules...)...)
	goCommand(t, dir, "vet", fmt.Sprint("-race=", builtWithRace()), "./...")
}

// builtWithRace tells which build of the imported packages is in the cache already.
func builtWithRace() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// wholeFile gives a block of declarations its package clause and imports.
func wholeFile(t *testing.T, name, block string) string {
	t.Helper()
	if strings.HasPrefix(block, "package ") {
		return block
	}
	const clause = "package manual\n"
	parsed, err := parser.ParseFile(token.NewFileSet(), name, clause+block, parser.SkipObjectResolution)
	must(t, err)
	used := map[string]bool{}
	for node := range ast.Preorder(parsed) {
		if selector, ok := node.(*ast.SelectorExpr); ok {
			used[fmt.Sprint(selector.X)] = true
		}
	}
	file := clause
	for _, pkg := range importable {
		if used[path.Base(pkg)] {
			file += fmt.Sprintf("import %q\n", pkg)
		}
	}
	return file + block
}

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	texts := pages(t)
	for name, text := range texts {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			file, anchor := name, target[2]
			if target[1] != "" {
				file = filepath.Join(filepath.Dir(name), target[1])
			}
			if _, err := os.Stat(file); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if anchor != "" && !hasAnchor(texts[file], anchor) {
				t.Errorf("%s: %s has no heading for #%s", name, file, anchor)
			}
		}
	}
}

func hasAnchor(text, anchor string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(text, -1), func(h []string) bool {
		return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
	})
}

func TestTheReferenceNamesNoInternalPackage(t *testing.T) {
	var names []string
	for pkg := range strings.FieldsSeq(goCommand(t, root, "list", "./internal/...")) {
		names = append(names, path.Base(pkg))
	}
	internal := regexp.MustCompile(`.*(\binternal/|\b(` + strings.Join(names, "|") + `)\.[A-Z]).*`)
	for pkg := range strings.FieldsSeq(goCommand(t, root, "list", "./parallel/...")) {
		for _, line := range internal.FindAllString(goCommand(t, root, "doc", "-all", pkg), -1) {
			t.Errorf("%s: %s", pkg, line)
		}
	}
}

func goCommand(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	var complaints strings.Builder
	cmd.Dir, cmd.Stderr = dir, &complaints
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, &complaints)
	}
	return string(out)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
