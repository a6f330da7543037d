package cli

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

type usageError struct{ error }

// Usage returns an error about the program's settings.
func Usage(problem string) error { return usageError{errors.New(problem)} }

// Require returns a Usage error unless ok. Join several to report them at once.
func Require(ok bool, problem string) error {
	if ok {
		return nil
	}
	return Usage(problem)
}

// Between returns a Usage error unless the flag's value is within the bounds.
func Between[T ~int | ~int64](name string, value, low, high T) error {
	return Require(low <= value && value <= high, fmt.Sprintf("-%s is %v, want %v to %v", name, value, low, high))
}

// Env maps the name of a flag to the variable that sets it when it is not given.
type Env map[string]string

// Parse sets the flags from the arguments and the environment. Asked for help,
// it prints about and the flags, and returns flag.ErrHelp.
func (p Process) Parse(flags *flag.FlagSet, about string, env Env) error {
	flags.SetOutput(io.Discard) // Main reports the error, once
	err := flags.Parse(p.Args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		for name, variable := range env {
			flags.Lookup(name).Usage += " [$" + variable + "]"
		}
		fmt.Fprintf(p.Stdout, "%s\n\n", about)
		flags.SetOutput(p.Stdout)
		flags.PrintDefaults()
		return err
	case err != nil:
		return usageError{err}
	case flags.NArg() > 0:
		return Usage(fmt.Sprintf("unexpected argument %q", flags.Arg(0)))
	}

	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	flags.VisitAll(func(f *flag.Flag) {
		variable, ok := env[f.Name]
		if !ok || given[f.Name] {
			return
		}
		if value := strings.TrimSpace(p.Getenv(variable)); value != "" {
			if bad := f.Value.Set(value); bad != nil {
				err = errors.Join(err, Usage(fmt.Sprintf("invalid value %q for %s: %v", value, variable, bad)))
			}
		}
	})
	return err
}

// Split returns the items of a comma-separated list, without spaces or blanks.
func Split(list string) []string {
	items := strings.Split(list, ",")
	for i := range items {
		items[i] = strings.TrimSpace(items[i])
	}
	return slices.DeleteFunc(items, func(item string) bool { return item == "" })
}
