package workload

import (
	"syscall"
	"time"
)

// CPU returns the user and system time that this process has used so far,
// without that of its children.
func CPU() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
