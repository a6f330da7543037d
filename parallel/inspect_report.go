package parallel

import (
	"time"
)

// maxHoles is how many holes a PartitionReport lists.
const maxHoles = 10

// GroupReport is a consumer group as the brokers know it. It marshals to JSON.
type GroupReport struct {
	Group string `json:"group"`
	// State is the coordinator's word, such as "Stable" or "Empty".
	State string `json:"state"`
	// Protocol is "classic", or "consumer" for KIP-848.
	Protocol string `json:"protocol"`
	Members  int    `json:"members"`
	// Lag, Remaining and Backlog are the sums over Partitions.
	Lag       int64 `json:"lag"`
	Remaining int64 `json:"remaining"`
	Backlog   int64 `json:"backlog"`
	// BacklogAge is the time since the oldest record of the backlog was written or came due,
	// to within a tenth. It is 0 below two seconds, and while any partition has an Error.
	BacklogAge time.Duration `json:"backlog_age"`
	// ParkedTenants counts the tenants that are parked in any partition, each once for each
	// topic, and FailingTenants those of them that are down with a plain error.
	ParkedTenants  int `json:"parked_tenants"`
	FailingTenants int `json:"failing_tenants"`
	// Partitions are all those of each topic that a member reads or that the group
	// has a commit in, by topic and number.
	Partitions []PartitionReport `json:"partitions"`
}

// PartitionReport is a group's progress in one partition, as of its last commit.
type PartitionReport struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	// Owner is nil while the partition has none.
	Owner *Owner `json:"owner"`

	// Committed is the next offset to read, or -1 if there is no commit.
	Committed int64 `json:"committed"`
	// End is the high watermark, or -1 if Error is set.
	End int64 `json:"end"`
	// Lag is End minus Committed, as other tools show it, and never negative.
	// With no commit it counts from the start of the log.
	Lag int64 `json:"lag"`
	// Remaining is what is really left to do: the offsets that are still in the
	// log, and neither committed nor in the completed set.
	Remaining int64 `json:"remaining"`
	// Backlog is the part of Remaining that more workers would help, as far as a commit
	// shows that: what the owner has yet to reach, unless the newest record that it has
	// tried keeps failing. In a group without members it is all that is not known to be
	// stuck or parked. It leaves out the records that wait for a Delay of over 30 s. A commit
	// does not show a shorter one, a DueAt, a pause or a limit.
	Backlog int64 `json:"backlog"`
	// Holes are the first ten runs of unfinished offsets that have finished ones
	// above them. The first holds the commit back.
	Holes []OffsetRange `json:"holes"`
	// Parked are the lanes whose records were left in the log, the furthest behind
	// first. Remaining includes their records.
	Parked []ParkedLane `json:"parked,omitempty"`
	// Tenants are those whose records were left in the log, in the same order. Remaining
	// includes their records too.
	Tenants []ParkedTenant `json:"tenants,omitempty"`
	// Failing are records that have been failing for some seconds, the longest first.
	// The commit lists as many as it has room for.
	Failing []FailingRecord `json:"failing,omitempty"`
	// Crash is nil unless owners have died in a row, so that a record may be killing them.
	Crash *CrashReport `json:"crash,omitempty"`

	// Note says why metadata that sluice wrote is not counted.
	Note string `json:"note"`
	// Error says why the log could not be measured, as when its topic is gone or
	// its leader is down. Lag, Remaining and Backlog are then 0, and Holes is empty.
	Error string `json:"error"`
}

// ParkedLane is a parked lane, as of a commit.
type ParkedLane struct {
	// Offset is that of its first unfinished record.
	Offset  int64 `json:"offset"`
	Records int64 `json:"records"`
}

// ParkedTenant is a parked tenant, as of a commit, which does not have its name.
type ParkedTenant struct {
	// Its records from Offset up are unfinished, and so many are known. Earlier ones may be holes.
	Offset  int64 `json:"offset"`
	Records int64 `json:"records"`
	// FailingSince is the zero time unless it is down with a plain error.
	FailingSince time.Time `json:"failing_since,omitzero"`

	id uint64
}

// FailingRecord is a record that keeps failing, as of a commit.
type FailingRecord struct {
	Offset   int64     `json:"offset"`
	Attempts int       `json:"attempts"`
	Since    time.Time `json:"since"`
	// RetryAt is the end of its RetryAfter, or the zero time.
	RetryAt time.Time `json:"retry_at,omitzero"`
}

// Owner is a member of a group. Its client chose its names, so they may hold any text.
type Owner struct {
	MemberID string `json:"member_id"`
	// InstanceID is empty unless the member is static.
	InstanceID string `json:"instance_id"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
}

// OffsetRange is the offsets from Start up to, but not including, End.
type OffsetRange struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}
