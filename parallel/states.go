package parallel

// The values of Stats.State.
const (
	StateNew      = "new"
	StateRunning  = "running"
	StateStopping = "stopping"
	StateStopped  = "stopped"
)

// The values of Lane.State and OldestRecord.State. All but the first are described at the field
// of Waiting that counts them.
const (
	RecordRunning       = "running"
	RecordAwaitsLane    = "lane"
	RecordAwaitsBackoff = "backoff"
	RecordAwaitsDelay   = "delay"
	RecordAwaitsToken   = "token"
	RecordAwaitsLimit   = "limit"
	RecordAwaitsWindow  = "window"
	RecordAwaitsTenant  = "tenant"
	RecordAwaitsWorker  = "worker"
	RecordAwaitsOutput  = "output"
	RecordFailed        = "failed"
)

// The values of PartitionStats.PauseReason, which is empty for a partition that is not paused.
const (
	PausedByUser         = "user"
	PausedByMetadata     = "metadata"
	PausedByBackpressure = "backpressure"
)
