package engine

import (
	"github.com/sluice/sluice/internal/engine/flow"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
)

// The engine's caller needs only this package, so the types and constants that the parts hand
// out have names here too.

type (
	// TopicPartition names a partition.
	TopicPartition = mail.TopicPartition
	// Failure is a failed attempt, or a refused send.
	Failure = mail.Failure
	// Signals says which of the caller's duties need attention.
	Signals = mail.Signals
	// Notice is an event that an operator should hear of.
	Notice = mail.Notice
	// NoticeKind says what a Notice is about.
	NoticeKind = mail.NoticeKind
	// Flow tells the poller what to do.
	Flow = flow.Decision
	// Entry is a fetched record with its offset and lane.
	Entry = ledger.Entry
	// Record is what the caller knows of a fetched record.
	Record = ledger.Description
	// Tenant is whoever a record is for.
	Tenant = ledger.Tenant
	// Status is what an unfinished record is doing or waiting for.
	Status = ledger.Status
	// ReadResult is what a Read brought.
	ReadResult = ledger.ReadResult
	// Retention is how a topic loses its old records.
	Retention = ledger.Retention
	// Oldest is a partition's lowest unfinished record.
	Oldest = ledger.Oldest
	// ParkedStats describes a partition's parked lanes.
	ParkedStats = ledger.ParkedStats
	// Backlog is the unfinished records that wait only for their turn.
	Backlog = ledger.Backlog
	// LaneStats describes a lane that is failing, parked or in a long call.
	LaneStats = ledger.LaneStats
)

// Package mail describes these.
const (
	Never = mail.Never

	SignalFlow     = mail.SignalFlow
	SignalCancels  = mail.SignalCancels
	SignalSends    = mail.SignalSends
	SignalCommitAt = mail.SignalCommitAt
	SignalAdvance  = mail.SignalAdvance
	SignalNotices  = mail.SignalNotices
	SignalOwns     = mail.SignalOwns
	SignalReads    = mail.SignalReads
	SignalSkips    = mail.SignalSkips

	FirstFailure    = mail.FirstFailure
	Held            = mail.Held
	DeadLettered    = mail.DeadLettered
	Jumped          = mail.Jumped
	Rewound         = mail.Rewound
	Keyless         = mail.Keyless
	MetadataLowered = mail.MetadataLowered
	BreakerOpened   = mail.BreakerOpened
	BreakerClosed   = mail.BreakerClosed
	Uncommitted     = mail.Uncommitted
	Parked          = mail.Parked
	TenantsParked   = mail.TenantsParked
	TenantDown      = mail.TenantDown
	TenantBack      = mail.TenantBack
	ParkedLost      = mail.ParkedLost
	ParkedVanished  = mail.ParkedVanished
	ParkedInDoubt   = mail.ParkedInDoubt
	Replayed        = mail.Replayed
	Skipped         = mail.Skipped
	HuntBegan       = mail.HuntBegan
	HuntGroup       = mail.HuntGroup
	HuntEnded       = mail.HuntEnded
	DrainCancelled  = mail.DrainCancelled
	LongCall        = mail.LongCall
)

// Package ledger describes these.
const (
	Running              = ledger.Running
	WaitLane             = ledger.WaitLane
	WaitBackoff          = ledger.WaitBackoff
	WaitDelay            = ledger.WaitDelay
	WaitToken            = ledger.WaitToken
	WaitLimit            = ledger.WaitLimit
	WaitWindow           = ledger.WaitWindow
	WaitWorker           = ledger.WaitWorker
	WaitOutput           = ledger.WaitOutput
	Failed               = ledger.Failed
	WaitTenant           = ledger.WaitTenant
	WaitShare            = ledger.WaitShare
	Statuses             = ledger.Statuses
	NoObstacle           = ledger.NoObstacle
	ObstacleMetadata     = ledger.ObstacleMetadata
	ObstacleMemory       = ledger.ObstacleMemory
	ObstacleTransactions = ledger.ObstacleTransactions
	ObstacleCompaction   = ledger.ObstacleCompaction
	ObstacleUnstored     = ledger.ObstacleUnstored
	ObstacleEpochs       = ledger.ObstacleEpochs
)
