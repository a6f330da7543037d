// Package seeded makes property tests repeat the same cases in every run.
package seeded

import (
	"cmp"
	"errors"
	"flag"
	"os"
	"testing"
)

// Main runs a package's tests with a fixed seed for rapid. The flag -rapid.seed
// picks another, and 0 a random one. A failure is shrunk for 3 s, or as long as
// -rapid.shrinktime or RAPID_SHRINKTIME says.
func Main(m *testing.M) {
	shrinkTime := cmp.Or(os.Getenv("RAPID_SHRINKTIME"), "3s")
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.shrinktime", shrinkTime)); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
