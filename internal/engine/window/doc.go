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
// The package is passive, and not safe for concurrent use. Breaker and Evidence can also be used
// without a Window. A Window's caller keeps a Lane for each lane. While there is room, it begins a
// call for the lane from Next, or for a runnable one that Admits lets through, and has Hold keep the
// others. After each End it makes the lanes from Released runnable again, and it looks again at WakeAt.
//
// # Reasons
//
//   - Holding calls back and sparing records are separate rules. Holding costs speed, so any
//     success closes the Breaker. Sparing costs almost nothing, so Evidence wants a lead of
//     successes that chance cannot give. Neither needs a count of lanes.
//   - An open breaker sorts the whole buffer into its lines. That is how it knows the newest
//     clean lane of each partition.
//   - If the breaker closes within 12 probes, its opening was a false alarm. The next alarm
//     then holds no records until it has lasted twice as long, up to a second. Without this
//     rule, a handler that fails each first attempt at once loses much of its rate.
//   - Timeouts halve the window, where a refusal takes one call off it, because each round of
//     them wastes a whole timeout. From half the timeout up, a window of successes adds only
//     one call, so members that share a downstream seldom reach the edge. A slow success in a
//     window of one shows that there is no queue.
//   - If lanes are refused again and again while other calls succeed, one tenant is the cause,
//     and a smaller window would not help. So sluice counts each lane's third and later
//     refusals that have successes between them. At 8 the window stops shrinking, until a
//     refused lane succeeds.
//   - Where tenants are named, refusals are shared only if two of them succeed after being refused.
//     Without that sign, the successes of other tenants give back what refusals have cut. The cut
//     still comes first, since in an outage of all nobody succeeds.
//   - Only successes widen a window, so calls that hang could keep a cut one shut for good.
//     Once nothing has started for a while, the running calls are overdue, and one extra call
//     tests for room beside them. They still count, since a call that is merely long uses the
//     downstream's capacity: a whole new window beside it would be refused.
package window
