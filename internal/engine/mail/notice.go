package mail

import "time"

// NoticeKind says what a Notice is about.
type NoticeKind uint8

// The kinds of notice.
const (
	FirstFailure    NoticeKind = iota // the record at Offset failed and will be retried
	Held                              // it failed for good and holds its lane
	DeadLettered                      // its dead letter is acknowledged
	Jumped                            // the records from From to Offset were deleted unread
	Rewound                           // the log has other records from Offset up
	Keyless                           // keyless records leave workers idle
	MetadataLowered                   // the metadata limit is now Limit
	BreakerOpened                     // Failure is the latest error
	BreakerClosed                     // a call has succeeded
	Uncommitted                       // a drain ended without its last commit; Err may be nil
	Parked                            // Count lanes were parked, the largest of them at Offset
	TenantsParked                     // Count tenants were parked
	TenantDown                        // a tenant has gone down with Failure, and Count are
	TenantBack                        // one is down no longer, and Count still are
	ParkedLost                        // Count parked records below Offset were deleted, and perhaps More
	ParkedVanished                    // a parked lane's last record, at Offset or later, left the log before it ran
	ParkedInDoubt                     // that may be so, or compaction has only replaced its records
	Replayed                          // inherited parked lanes failed their audit, so all from Offset up runs again
	Skipped                           // the skip from Offset has taken Count records, and is committed unless Err is set
	HuntBegan                         // the last two owners died, so the partition's records run apart
	HuntGroup                         // the suspects from From to Offset are about to run
	HuntEnded                         // they run as usual again
	DrainCancelled                    // a drain has run out of time for Count calls, which had run for Took in all
	LongCall                          // the first call to outlast a drain has returned, after Took
)

// Notice is an event that an operator should hear of.
type Notice struct {
	Kind NoticeKind
	TopicPartition
	Offset, From int64
	Count        int64
	More         bool
	Limit        int
	Took         time.Duration
	Failure      *Failure
	Err          error
}
