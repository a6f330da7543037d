// Package window decides how many handler calls a route may have at once, and
// which lanes get them, while its downstream is in trouble. It has three rules:
//
//   - The breaker opens when first attempts fail and nothing succeeds. Lanes then
//     wait, probes look for the end of the outage, and records are not given up.
//   - Lanes whose calls fail slowly share a quarter of the window.
//   - Refusals by an overloaded downstream shrink the window, and successes
//     widen it again. Calls that hang do not keep it shut meanwhile.
//
// A Window has no goroutine, lock, clock or I/O, and is not safe for concurrent
// use. Its caller keeps a Lane for each lane, and starts calls like this:
//
//	for w.HasRoom(now) {
//		head, probe, ok := w.Next(now)
//		if !ok {
//			head = the next runnable lane
//		}
//		if !probe && !w.Admits(head.lane, head.round) {
//			w.Hold(...)
//			continue
//		}
//		ticket := w.Begin(now, ...)
//	}
//
// It gives each ticket back to End, then makes the lanes from Released runnable
// again, and tries once more at WakeAt.
package window
