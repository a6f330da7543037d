// Package tenant keeps one tenant of a route from slowing the others. It gives each a fair
// share of the calls, and a breaker of its own.
//
//   - A tenant that has more than its share waits in a line while the records behind it are
//     looked at. The lines are served fewest calls first.
//   - Without successes, a tenant gets only as many workers as such tenants leave free, so calls that
//     hang cannot take them all. One that has lately been refused gets only what its successes earn.
//   - A tenant is down when first attempts on five of its lanes fail in a row. Its lanes then
//     wait for probes, until one succeeds, five in a row fail for good, or its time for retries is up.
//   - Until then, the tenants that are refused or hang get a quarter of the starts that others want,
//     and those that hang a quarter of the workers.
//   - The probes of tenants that hang share a quarter of the workers, however many those are.
//
// A [Set] knows only the tenants that have calls running, lanes in its lines, or a recent failure.
// It has no goroutine, lock, clock or I/O, and is not safe for concurrent use. Its caller starts
// a call like this:
//
//	if s.HasNext(now, others) {
//		head = s.Next(now, others)
//	} else if head = the next runnable lane; s.Holds(now, head) || s.Yields(now, head) {
//		s.Hold(now, place, head)
//		continue
//	}
//	s.Add(call, head)
//	s.Begin(call)
//
// When the call returns it tells of each record with Succeeded, Failed or Rejected, and then calls
// End and TakeChanges. It tries again at WakeAt, and calls Sweep now and then.
package tenant
