// Package flow decides which partitions are fetched, so that workers have records and
// memory stays bounded. It sees only numbers: the engine tells it each partition's
// [Load] and the buffer's [Usage]. It is passive, and not safe for concurrent use.
//
// # Shares
//
// The routes that have partitions divide the buffer equally, and a route's partitions
// divide its part. That is a partition's share. One with too little to run may borrow
// what the others leave unused.
//
// # Pauses
//
// A poll throws away what the client has prefetched for paused partitions, so pausing
// is the last resort. While partitions are above their share and none needs records
// urgently, there is no poll. When one does, the full ones get a moment to come down
// while they keep the workers busy: 100 ms, or 2 s if it has a backlog itself. Then they
// are paused. A route never waits for records while another's partitions come down.
//
// A resume does not interrupt the long poll of the broker's other partitions, which
// lasts up to 500 ms. So a full partition whose records will run out sooner than that is
// not paused, or is resumed early, while the buffer has room. When it has none, the others
// wait that much longer for the full one, once, provided that they have been idle for as
// long. A partition that gets records ends the long poll by itself, and is not made to wait.
//
// # Memory
//
// Shares bound each partition and not the sum, since a fetch is taken whole. The ration
// bounds the sum: the buffer stays within 3/2 of the byte watermark, and the portions that
// are let in beyond that within 1/3. The client's prefetch is bounded by client.FetchSizer.
//
// Records that are not due for long would keep memory short for as long. So their fetch
// is cut once the partition has its share, and the rest is fetched again later.
package flow
