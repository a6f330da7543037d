// Package window decides how many handler calls a route may have at once, which
// lanes get them while its downstream is in trouble, and when a record may be given up.
//
//   - A Breaker opens when first attempts fail and nothing succeeds. Lanes then
//     wait, and probes look for the end of the outage.
//   - Evidence follows how many of the latest records succeed. While too few do,
//     records are spared instead of given up, and their retries are paced.
//   - Lanes whose calls fail slowly share a quarter of the window.
//   - Refusals shrink the window, and so do timeouts that come from queueing.
//     Successes widen it again. Calls that hang do not keep it shut meanwhile.
//
// Breaker and Evidence can also be used without a Window.
//
// A Window has no goroutine, lock, clock or I/O, and is not safe for concurrent
// use. Its caller keeps a Lane for each lane, and starts calls like this:
//
//	for w.HasRoom(now) {
//		head, probe, ok := w.Next(now)
//		if !ok {
//			head = the next runnable lane
//		}
//		if !probe && !w.Admits(now, head) {
//			w.Hold(...)
//			continue
//		}
//		ticket := w.Begin(now, ...)
//	}
//
// It gives each ticket back to End, then makes the lanes from Released runnable
// again, and tries once more at WakeAt.
package window
