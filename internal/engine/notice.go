package engine

// maxNotices bounds the notices about single records that wait for the caller.
const maxNotices = 1024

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
	Uncommitted                       // a drain ended without its last commit; Err may be nil
)

// Notice is an event that an operator should hear of.
type Notice struct {
	Kind NoticeKind
	TopicPartition
	Offset, From int64
	Limit        int
	Failure      *Failure
	Err          error
}

func (e *Engine) notify(n Notice) {
	e.notices = append(e.notices, n)
	e.signals |= SignalNotices
}

func (e *Engine) notifyRecord(kind NoticeKind, n *node, f *Failure) {
	if len(e.notices) < maxNotices {
		e.notify(Notice{Kind: kind, TopicPartition: n.State.p.TopicPartition, Offset: n.Offset, Failure: f})
	}
}

// TakeNotices returns the notices since it was last called.
func (e *Engine) TakeNotices() []Notice { return take(&e.notices) }
