// Command mutants plants known bugs, one at a time, and fails unless the tests
// catch each. Run it from the repository's root, as `make mutants` does. The
// bugs are laid over the source with `go test -overlay`, so no file changes.
//
// Each area has a list in testdata, in which a mutant looks like this:
//
//	# A line between mutants that starts with # is a comment.
//	mutant: a commit leaves the generation out
//	file: internal/kafka/group/commit.go
//	test: ./parallel TestOneThing|TestAnother
//	<<<<
//	the old text, which occurs exactly once in the file
//	====
//	the new text, which may be empty
//	>>>>
//
// The test line has a package and a pattern for -run. A text is part of a line,
// or several lines. A mutant may have several replacements in its file.
//
// Mutants that change only the bodies of functions share one build, in which an
// environment variable switches one of them on. Any other needs a build of its
// own, which costs many seconds. So change a constant where it is used, and leave
// the imports alone: in the shared build, a mutant may leave one unused.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"time"
)

func main() {
	only := flag.String("only", "", "run the mutants whose area/name matches this `regexp`")
	jobs := flag.Int("jobs", runtime.GOMAXPROCS(0), "how many mutants run at once")
	grace := flag.Duration("grace", 10*time.Second, "tests hang if a mutant makes them take five times as long, and this much more")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	mutants, err := load(".", *only)
	if err == nil {
		err = runner{root: ".", jobs: max(1, *jobs), grace: *grace, out: os.Stdout}.run(ctx, mutants)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}
