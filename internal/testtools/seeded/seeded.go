// Package seeded makes property tests repeat the same cases in every run.
package seeded

import (
	"flag"
	"os"
	"testing"
)

// Main runs a package's tests with a fixed seed for rapid. The flag -rapid.seed
// picks another, and 0 a random one.
func Main(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}
