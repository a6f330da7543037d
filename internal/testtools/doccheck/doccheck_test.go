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
	"strings"
	"testing"
)

const root = "../../.."

var (
	goBlock = regexp.MustCompile("(?ms)^```go\n(.*?)^```")
	link    = regexp.MustCompile(`\]\(([^)#:]+)(#[^)]*)?\)`)
)

// importable is what a block without a package clause may use.
var importable = []string{
	"context", "errors", "fmt", "log/slog", "net/http", "os", "os/signal", "strconv", "sync", "syscall", "testing", "testing/synctest", "time",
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

func TestGoBlocksCompile(t *testing.T) {
	dir := t.TempDir()
	var files []string
	for name, text := range pages(t) {
		for i, block := range goBlock.FindAllStringSubmatch(text, -1) {
			file := filepath.Join(dir, fmt.Sprintf("%s_%d.go", filepath.Base(name), i+1))
			must(t, os.WriteFile(file, []byte(wholeFile(t, file, block[1])), 0o600))
			files = append(files, file)
		}
	}
	if len(files) == 0 {
		t.Fatal("the manual has no Go block")
	}
	for _, file := range files {
		if out, err := exec.CommandContext(t.Context(), "go", "vet", file).CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
	}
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

func TestLinksLeadToFiles(t *testing.T) {
	for name, text := range pages(t) {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(name), target[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
