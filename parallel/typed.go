package parallel

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"reflect"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Typed returns a Handler that decodes each record's value into a new T, and calls
// h with it. unmarshal is any function shaped like json.Unmarshal, and gets a *T.
// A tombstone, which is a record with a null value, arrives as a nil pointer.
//
// The error for a value that cannot be decoded names T and the kind of fault, and
// holds nothing of the value. errors.As reaches the decoder's own error, which may.
// What becomes of the record depends on that error:
//
//   - It is Permanent if the value is known to be at fault: the decoder returned
//     Permanent, the value ends too soon, or the standard library cannot parse it
//     as JSON, or a field of it as a number, time, address, URL or base64.
//   - It is retried like any other if the error wraps a result of RetryAfter or
//     Overloaded, or a network error.
//   - Any other error may be the value's fault, or that of a schema registry that is
//     down. The record is given up at once, unless too few others succeed to rule
//     out an outage.
//
// If either function is nil, so is the result, which New refuses.
func Typed[T any](unmarshal func([]byte, any) error, h func(context.Context, *kgo.Record, *T) error) Handler {
	if unmarshal == nil || h == nil {
		return nil
	}
	return func(ctx context.Context, r *kgo.Record) error {
		if r.Value == nil {
			return h(ctx, r, nil)
		}
		value := new(T)
		if err := decode(unmarshal, r.Value, value); err != nil {
			return decodeFailure(reflect.TypeFor[T](), err)
		}
		return h(ctx, r, value)
	}
}

// decoderPanic is a panic in a decoder, whose text may quote the value too.
type decoderPanic struct{ error }

func (p decoderPanic) Unwrap() error { return p.error }

func decode(unmarshal func([]byte, any) error, data []byte, into any) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = decoderPanic{fmt.Errorf("panic in the decoder: %v", value)}
		}
	}()
	return unmarshal(data, into)
}

// decodeError hides the text of a decoder's error.
type decodeError struct {
	text  string
	cause error
	final bool // see engine.Failure
}

func (e *decodeError) Error() string { return e.text }
func (e *decodeError) Unwrap() error { return e.cause }

func decodeFailure(into reflect.Type, cause error) error {
	failure := &decodeError{text: fmt.Sprintf("the value cannot be decoded into %v: %s", into, faultKind(cause)), cause: cause}
	switch _, waits := RetryDelay(cause); {
	case IsPermanent(cause):
	case waits || networkError(cause) != nil || IsOverloaded(cause):
		failure.text = fmt.Sprintf("the value cannot be decoded into %v for now: %s", into, faultKind(cause))
	case isMalformed(cause):
		return Permanent(failure)
	default:
		failure.final = true
	}
	return failure
}

// isMalformed reports whether err, which is no network error, is how one of the
// standard library's parsers refuses its input.
func isMalformed(err error) bool {
	return errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) ||
		wraps[*json.SyntaxError](err) || wraps[*json.UnmarshalTypeError](err) || wraps[base64.CorruptInputError](err) ||
		wraps[*strconv.NumError](err) || wraps[*time.ParseError](err) || wraps[net.Error](err)
}

func wraps[T error](err error) bool {
	_, ok := errors.AsType[T](err)
	return ok
}

// networkError returns the net.Error that err wraps, or nil. Those of the parsers of
// addresses and URLs do not count, since a bad field in a value brings them about.
func networkError(err error) net.Error {
	failure, _ := errors.AsType[net.Error](err)
	switch e := failure.(type) {
	case *net.ParseError, *net.AddrError:
		return nil
	case *url.Error:
		if e.Op == "parse" {
			return nil
		}
	}
	return failure
}

// faultKind describes a decoder's error by its type alone.
func faultKind(err error) string {
	if wraps[decoderPanic](err) {
		return "the decoder panicked"
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Sprintf("JSON syntax error at byte %d", syntax.Offset)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Sprintf("JSON type mismatch at byte %d, want %v", mismatch.Offset, mismatch.Type)
	}
	if failure := networkError(err); failure != nil {
		return fmt.Sprintf("the decoder met a network error, a %T", failure)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return "it ends too soon"
	}
	for inner := err; inner != nil; inner = errors.Unwrap(err) {
		err = inner
	}
	return fmt.Sprintf("the decoder returned a %T", err)
}
