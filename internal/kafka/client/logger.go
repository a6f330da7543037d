package client

import (
	"log/slog"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kslog"
)

// Logger passes the client's warnings and errors on. kgo is talkative at Info.
type Logger struct {
	*kslog.Logger
	closed atomic.Bool
}

// NewLogger returns a kgo.Logger that writes to to.
func NewLogger(to *slog.Logger) *Logger { return &Logger{Logger: kslog.New(to)} }

// Level implements kgo.Logger.
func (l *Logger) Level() kgo.LogLevel {
	if l.closed.Load() {
		return kgo.LogLevelNone
	}
	return min(l.Logger.Level(), kgo.LogLevelWarn)
}

// Close silences the client, which may go on logging after its own Close.
func (l *Logger) Close() { l.closed.Store(true) }
