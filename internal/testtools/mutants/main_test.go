package main

import (
	"fmt"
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

const sumSource = `package sum

const zero = 0

func Sum(a, b int) int { return a + b + zero }

// Count has what a second copy of a body could trip over: a label, a result that := assigns to, and odd parameters.
func Count(_ bool, list ...int) (n int) {
	defer func() { n++ }()
	n, step := -1, 1
next:
	for range list {
		n += step
		continue next
	}
	return
}

func Rescue() { recover() }
`

const sumTests = `package sum

import "testing"

func TestSum(t *testing.T)    { if Sum(1, 2) != 3 { t.Fail() } }
func TestCount(t *testing.T)  { if Count(true, 7, 7) != 2 { t.Fail() } }
func TestRescue(t *testing.T) { defer Rescue(); panic(1) }
func TestEither(t *testing.T) {
	t.Run("fails", TestSum)
	t.Run("spins", func(*testing.T) { for Sum(1, 2) != 3 {} })
}
func TestBroken(t *testing.T) { t.Fail() }
`

func TestOnlyAMutantThatMakesSoundTestsFailIsCaught(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("GOWORK", "off")
	for name, text := range map[string]string{"go.mod": "module sum\n", "sum.go": sumSource, "sum_test.go": sumTests} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cases := []struct{ before, after, test, want string }{
		{"a + b", "a - b", "TestSum", `caught .*\(TestSum, .* without it\)`},
		{"a + b", "b + a", "TestSum", "FAILED .*it survived"},
		{"a + b", "a + c", "TestSum", `FAILED .*it does not compile(.*\n)+.*sum.go:5:\d+: undefined: c`},
		{"a + b", "a + (", "TestSum", "FAILED .*it does not compile"},
		{"return a", "for {}; return a", "TestSum", "caught .*a hang"},
		{"a + b", "a - b", "TestEither", "caught .*TestEither/fails"},
		{"return a", "go panic(1); select {}; return a", "TestSum", "caught .*a crash"},
		{"zero = 0", "zero = 1", "TestSum", "caught .*TestSum.*a build of its own"},
		{"n += step", "n -= step", "TestCount", `caught .*\(TestCount, .* without it\)`},
		{"n += step", "n = n + step", "TestCount", "FAILED .*it survived"},
		{"recover()", "_ = recover()", "TestRescue", "FAILED .*it survived"},
		{"a * b", "a - b", "TestSum", "FAILED .*0 times"},
		{"return", "panic", "TestSum", "FAILED .*2 times"},
		{"a + b", "a - b", "TestBroken", "FAILED .*its tests fail without it"},
		{"a + b", "a - b", "TestMissing", "FAILED .*no test of . ran"},
	}
	var list, out strings.Builder
	for i, c := range cases {
		fmt.Fprintf(&list, "mutant: %d\nfile: sum.go\ntest: . %s\n<<<<\n%s\n====\n%s\n>>>>\n", i, c.test, c.before, c.after)
	}
	mutants, err := parse("sum.txt", list.String())
	must(t, err)
	err = runner{root: dir, jobs: 2, grace: time.Second, out: &out}.run(t.Context(), mutants)
	if want := "only 6 of 15 were caught"; err == nil || err.Error() != want {
		t.Errorf("the error is %v, want %q", err, want)
	}
	for i, c := range cases {
		verdict, rest, _ := strings.Cut(c.want, " ")
		if !regexp.MustCompile(fmt.Sprintf("%s  sum/%d %s", verdict, i, rest)).MatchString(out.String()) {
			t.Errorf("the report on mutant %d does not match %q", i, c.want)
		}
	}
	if t.Failed() {
		t.Log(&out)
	}
	if after, _ := os.ReadFile(filepath.Join(dir, "sum.go")); string(after) != sumSource {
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
