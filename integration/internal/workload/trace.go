package workload

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"
)

// Trace is the raw account of one run. Its int32 times are in microseconds
// since BaseMicros, a Unix time.
type Trace struct {
	BaseMicros int64 `json:"baseMicros"`
	// First is when the first timed call began, whether or not it succeeded.
	First int32 `json:"first"`
	// Failed counts the calls that failed.
	Failed int64 `json:"failed"`
	// Cut is when the run was cut off, or 0 if it finished.
	Cut int32 `json:"cut"`
	// Violations counts calls that began before the key's previous record ended.
	Violations int64 `json:"violations"`
	// Restarts counts the members that were replaced while records were left.
	Restarts int `json:"restarts"`
	// CPU is the process's, from creating the consumer to the end of the run.
	CPU time.Duration `json:"cpuNanos"`

	// By record id: how often it was handled, and the times of its first call,
	// or 0 if that was not timed.
	Calls []int32 `json:"-"`
	Start []int32 `json:"-"`
	End   []int32 `json:"-"`
}

// Write sends the trace to another process: a line of JSON, then Calls, Start
// and End as big-endian int32s. As JSON, the arrays would swell the memory of
// the process being measured.
func (t Trace) Write(w io.Writer) error {
	if err := json.NewEncoder(w).Encode(t); err != nil {
		return err
	}
	for _, column := range [][]int32{t.Calls, t.Start, t.End} {
		for chunk := range slices.Chunk(column, 4096) {
			if err := binary.Write(w, binary.BigEndian, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

// ReadTrace reads what Write wrote for a run over that many records.
func ReadTrace(r *bufio.Reader, records int) (Trace, error) {
	var t Trace
	line, err := r.ReadBytes('\n')
	if err != nil {
		return t, fmt.Errorf("reading a trace: %w", err)
	}
	if err := json.Unmarshal(line, &t); err != nil {
		return t, fmt.Errorf("reading a trace from %.80q: %w", line, err)
	}
	for _, column := range []*[]int32{&t.Calls, &t.Start, &t.End} {
		*column = make([]int32, records)
		if err := binary.Read(r, binary.BigEndian, *column); err != nil {
			return t, fmt.Errorf("reading a trace: %w", err)
		}
	}
	return t, nil
}

func (t Trace) time(offset int32) time.Time { return time.UnixMicro(t.BaseMicros + int64(offset)) }
