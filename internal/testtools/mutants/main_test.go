package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

const root = "../../.."

var testFunc = regexp.MustCompile(`(?m)^func ((?:Test|Example|Fuzz)\w*)\(`)

func TestEveryMutantStillAppliesAndNamesATest(t *testing.T) {
	mutants, err := load(root, "")
	must(t, err)
	tests := map[string][]string{} // by package
	for _, m := range mutants {
		if tests[m.tests.pkg] == nil {
			tests[m.tests.pkg] = testsIn(t, m.tests.pkg)
		}
		if _, err := m.apply(root); err != nil {
			t.Errorf("%s: mend the mutant %q: %v", m.place, m.name, err)
		}
		topLevel, _, _ := strings.Cut(m.tests.pattern, "/")
		pattern, err := regexp.Compile(topLevel)
		if err != nil || !slices.ContainsFunc(tests[m.tests.pkg], pattern.MatchString) {
			t.Errorf("%s: no test of %s matches %q (%v)", m.place, m.tests.pkg, topLevel, err)
		}
	}
}

func testsIn(t *testing.T, pkg string) (names []string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(root, pkg, "*_test.go"))
	must(t, err)
	for _, file := range files {
		source, err := os.ReadFile(file)
		must(t, err)
		for _, match := range testFunc.FindAllSubmatch(source, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}

func TestOnlyAMutantThatMakesSoundTestsFailIsCaught(t *testing.T) {
	const source = "package sum\n\nfunc Sum(a, b int) int { return a + b }\n"
	dir := t.TempDir()
	t.Setenv("GOWORK", "off")
	for name, text := range map[string]string{
		"go.mod": "module sum\n",
		"sum.go": source,
		"sum_test.go": `package sum
			import "testing"
			func TestSum(t *testing.T) { if Sum(1, 2) != 3 { t.Fail() } }
			func TestBroken(t *testing.T) { t.Fail() }`,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	for _, c := range []struct{ before, after, test, want string }{
		{"a + b", "a - b", "TestSum", "caught  sum/bug"},
		{"a + b", "b + a", "TestSum", "it survived"},
		{"a + b", "a + c", "TestSum", "it does not compile"},
		{"a * b", "a - b", "TestSum", "0 times"},
		{"int", "uint", "TestSum", "2 times"},
		{"a + b", "a - b", "TestBroken", "its tests fail without it"},
		{"a + b", "a - b", "TestMissing", "no test of . ran"},
	} {
		mutants, err := parse("sum.txt", "mutant: bug\nfile: sum.go\ntest: . "+c.test+"\n<<<<\n"+c.before+"\n====\n"+c.after+"\n>>>>\n")
		must(t, err)
		var out strings.Builder
		err = runner{root: dir, jobs: 1, timeout: time.Minute, out: &out}.run(t.Context(), mutants)
		if !strings.Contains(out.String(), c.want) || (err == nil) != strings.HasPrefix(c.want, "caught") {
			t.Errorf("%+v: got the error %v and this report:\n%s", c, err, &out)
		}
	}
	if after, _ := os.ReadFile(filepath.Join(dir, "sum.go")); string(after) != source {
		t.Errorf("the source has become %q", after)
	}
}

func TestAMalformedListIsRefusedWithItsLine(t *testing.T) {
	const head = "mutant: bug\nfile: a.go\ntest: . TestA\n"
	for text, want := range map[string]string{
		"file: a.go":                       "a.txt:1: \"file: a.go\" comes before",
		head:                               "a.txt:1: a mutant needs",
		head + "file: b.go":                "a.txt:4: unexpected line",
		head + "<<<<\n====\nnew\n>>>>":     "a.txt:4: want the old text",
		head + "<<<<\na\n====\n<<<<\n>>>>": "a.txt:4: want the old text",
	} {
		if _, err := parse("a.txt", text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: the error is %v, want one with %q", text, err, want)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
