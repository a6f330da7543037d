// Package schedule delivers records at any time, with Kafka alone.
//
// A program writes a request, made by [At], to a schedule topic. The consumer that
// [New] returns writes the record to its target once it is due, and never earlier by
// that member's clock. It does so at least once or, with transactions, exactly once.
//
// Meanwhile the request steps down a ladder of fixed delays, which are the partitions
// of a second topic. Requests wait there and not in memory, so a million cost no more
// memory than ten thousand, and a restart reloads nothing. A request cannot be
// cancelled, and records that are due together arrive in any order.
package schedule
