package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// bug is a mutant in the course of a run.
type bug struct {
	mutant
	id      int     // what switches it on, from 1
	text    string  // its file with the bug in it
	outline outline // of text
	shares  bool    // whether the shared build has it
	err     error   // why it cannot be run
}

func (b *bug) label() string { return fmt.Sprintf("mutant%d.go", b.id) }

// builder builds test binaries in dir, from the repository at root. Both paths are absolute.
type builder struct{ root, dir string }

// plant applies the mutants, and returns them with the outlines of their files as they are.
func (bl builder) plant(mutants []mutant) (bugs []*bug, originals map[string]outline, err error) {
	originals = map[string]outline{}
	for i, m := range mutants {
		b := &bug{mutant: m, id: i + 1}
		bugs = append(bugs, b)
		if b.text, err = m.apply(bl.root); err != nil {
			b.err = fmt.Errorf("it no longer applies: %w", err)
			continue
		}
		if _, known := originals[m.file]; !known {
			source, err := os.ReadFile(filepath.Join(bl.root, m.file))
			if err == nil {
				originals[m.file], err = outlineOf(string(source))
			}
			if err != nil {
				return nil, nil, fmt.Errorf("%s: %w", m.file, err)
			}
		}
		b.outline, err = outlineOf(b.text)
		b.shares = err == nil && originals[m.file].canShare(b.outline)
	}
	return bugs, originals, nil
}

// shared builds the tests of pkg with every bug that shares. One that the compiler blames shares no longer.
func (bl builder) shared(ctx context.Context, pkg string, bugs []*bug, originals map[string]outline) (binary string, err error) {
	for {
		byFile := map[string][]*bug{}
		for _, b := range bugs {
			if b.shares {
				byFile[b.file] = append(byFile[b.file], b)
			}
		}
		files := map[string]string{}
		for file, in := range byFile {
			files[file] = originals[file].with(filepath.Base(file), in)
			files[filepath.Join(filepath.Dir(file), "0mutants.go")] = fmt.Sprintf(switchFile, originals[file].pkg)
		}
		if binary, err = bl.build(ctx, pkg, files); err == nil {
			return binary, nil
		}
		blamed := false
		for _, b := range bugs {
			if b.shares && strings.Contains(err.Error(), b.label()) {
				b.shares, blamed = false, true
			}
		}
		if !blamed {
			return "", fmt.Errorf("building the tests of %s: %w", pkg, err)
		}
	}
}

// build builds the tests of pkg, with these texts laid over the files that they are keyed by.
// The binary's directory is its own.
func (bl builder) build(ctx context.Context, pkg string, files map[string]string) (binary string, err error) {
	dir, err := os.MkdirTemp(bl.dir, "")
	if err != nil {
		return "", err
	}
	replace := map[string]string{}
	for file, text := range files {
		path := filepath.Join(dir, fmt.Sprintf("%d_%s", len(replace), filepath.Base(file)))
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			return "", err
		}
		replace[filepath.Join(bl.root, file)] = path
	}
	binary, overlay := filepath.Join(dir, "tests.exe"), filepath.Join(dir, "overlay.json")
	list, err := json.Marshal(struct{ Replace map[string]string }{replace})
	if err == nil {
		err = os.WriteFile(overlay, list, 0o600)
	}
	if err != nil {
		return "", err
	}
	// The linker needs less time without debug tables.
	cmd := exec.CommandContext(ctx, "go", "test", "-c", "-vet=off", "-ldflags=-s -w", "-overlay", overlay, "-o", binary, pkg)
	cmd.Dir = bl.root
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, output)
	}
	return binary, nil
}
