// Package records measures, copies and labels Kafka records.
package records

import (
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Overhead is about what a fetched record takes in memory beside its Size.
const Overhead = 280

// Size is the bytes in r's key, value and headers.
func Size(r *kgo.Record) int {
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}

// Clone returns a copy of r that shares no memory with it. Nil stays nil and
// empty stays empty, so a tombstone stays one.
func Clone(r *kgo.Record) *kgo.Record {
	c := *r
	size := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += len(h.Value)
	}
	free := make([]byte, 0, size) // one allocation serves all
	clone := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		b = append(free, b...)
		free = b[len(b):]
		return slices.Clip(b) // so that an append cannot reach the next
	}
	c.Key, c.Value, c.Headers = clone(r.Key), clone(r.Value), slices.Clone(r.Headers)
	for i, h := range c.Headers {
		c.Headers[i] = kgo.RecordHeader{Key: strings.Clone(h.Key), Value: clone(h.Value)}
	}
	return &c
}

// Headers is an OpenTelemetry TextMapCarrier over a record's headers.
type Headers struct{ Record *kgo.Record }

// sameKey ignores the letter case of ASCII.
func sameKey(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// Get returns the last value of a header, whatever the letter case of its key.
func (h Headers) Get(key string) string {
	for _, header := range slices.Backward(h.Record.Headers) {
		if sameKey(header.Key, key) {
			return string(header.Value)
		}
	}
	return ""
}

// Set replaces every header with that key by one.
func (h Headers) Set(key, value string) { h.SetAll(kgo.RecordHeader{Key: key, Value: []byte(value)}) }

// SetAll is Set for headers whose keys differ. It keeps their values.
func (h Headers) SetAll(headers ...kgo.RecordHeader) {
	h.Record.Headers = append(slices.DeleteFunc(h.Record.Headers, func(old kgo.RecordHeader) bool {
		return slices.ContainsFunc(headers, func(header kgo.RecordHeader) bool { return sameKey(old.Key, header.Key) })
	}), headers...)
}

// Keys lists the headers' keys.
func (h Headers) Keys() []string {
	keys := make([]string, len(h.Record.Headers))
	for i, header := range h.Record.Headers {
		keys[i] = header.Key
	}
	return keys
}
