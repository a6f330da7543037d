package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const listPattern = "internal/testtools/mutants/testdata/*.txt"

// mutant is one bug, and the tests that must catch it.
type mutant struct {
	name  string // area/name
	place string // its list and line
	file  string
	tests selection
	edits []edit
}

// selection is the tests of a package that match a pattern for -run.
type selection struct{ pkg, pattern string }

type edit struct{ before, after string }

// load returns the mutants under root whose names match only.
func load(root, only string) (mutants []mutant, err error) {
	chosen, err := regexp.Compile("(?i)" + only)
	if err != nil {
		return nil, fmt.Errorf("choosing mutants: %w", err)
	}
	lists, err := filepath.Glob(filepath.Join(root, listPattern))
	if err != nil {
		return nil, err
	}
	for _, list := range lists {
		text, err := os.ReadFile(list)
		if err != nil {
			return nil, err
		}
		listed, err := parse(list, string(text))
		if err != nil {
			return nil, err
		}
		mutants = append(mutants, listed...)
	}
	mutants = slices.DeleteFunc(mutants, func(m mutant) bool { return !chosen.MatchString(m.name) })
	if len(mutants) == 0 {
		return nil, fmt.Errorf("no mutant in %s matches %q", listPattern, only)
	}
	return mutants, nil
}

func parse(list, text string) (mutants []mutant, err error) {
	area := strings.TrimSuffix(filepath.Base(list), ".txt")
	lines := strings.Split(strings.ReplaceAll(text, "\r\n", "\n"), "\n")
	for i := 0; i < len(lines); i++ {
		line, place := strings.TrimSpace(lines[i]), fmt.Sprintf("%s:%d", list, i+1)
		key, value, _ := strings.Cut(line, ":")
		value = strings.TrimSpace(value)
		switch last := len(mutants) - 1; {
		case line == "" || line[0] == '#':
		case key == "mutant":
			mutants = append(mutants, mutant{name: area + "/" + value, place: place})
		case last < 0:
			return nil, fmt.Errorf("%s: %q comes before the first \"mutant:\" line", place, line)
		case key == "file" && mutants[last].file == "":
			mutants[last].file = value
		case key == "test" && mutants[last].tests == selection{}:
			pkg, pattern, _ := strings.Cut(value, " ")
			mutants[last].tests = selection{pkg, strings.TrimSpace(pattern)}
		case line == "<<<<":
			rest := lines[i+1:]
			middle, end := slices.Index(rest, "===="), slices.Index(rest, ">>>>")
			if middle < 1 || end < middle || slices.Contains(rest[:end], "<<<<") {
				return nil, fmt.Errorf("%s: want the old text, ====, the new text and >>>> after <<<<", place)
			}
			mutants[last].edits = append(mutants[last].edits, edit{strings.Join(rest[:middle], "\n"), strings.Join(rest[middle+1:end], "\n")})
			i += end + 1
		default:
			return nil, fmt.Errorf("%s: unexpected line %q", place, line)
		}
	}
	for _, m := range mutants {
		if m.file == "" || m.tests.pattern == "" || len(m.edits) == 0 {
			err = errors.Join(err, fmt.Errorf("%s: a mutant needs \"file: PATH\", \"test: PACKAGE PATTERN\" and a replacement", m.place))
		}
	}
	return mutants, err
}

// apply returns the mutant's file with the bug in it.
func (m mutant) apply(root string) (string, error) {
	source, err := os.ReadFile(filepath.Join(root, m.file))
	if err != nil {
		return "", err
	}
	text := string(source)
	for _, e := range m.edits {
		if n := strings.Count(text, e.before); n != 1 {
			return "", fmt.Errorf("%s has this text %d times, want once:\n%s", m.file, n, e.before)
		}
		text = strings.Replace(text, e.before, e.after, 1)
	}
	return text, nil
}
