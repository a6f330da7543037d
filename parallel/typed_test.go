package parallel_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

type invoice struct {
	Cents int8      `json:"cents"`
	Due   time.Time `json:"due"`
}

func TestTypedDecodesValuesAndGivesATombstoneAsNil(t *testing.T) {
	var got []string
	handler := parallel.Typed(json.Unmarshal, func(_ context.Context, _ *kgo.Record, v *invoice) error {
		if v == nil {
			got = append(got, "nil")
		} else {
			got = append(got, fmt.Sprint(v.Cents))
		}
		return errDeclined
	})
	for _, value := range [][]byte{[]byte(`{"cents": 7}`), nil, []byte(`{}`)} {
		wantIs(t, "the handler's error", handler(t.Context(), &kgo.Record{Value: value}), errDeclined)
	}
	wantSame(t, "values", got, "7", "nil", "0")
}

func TestTypedNamesTheFaultAndNothingOfTheValue(t *testing.T) {
	quoting := func(data []byte, _ any) error {
		_, err := strconv.Atoi(string(data))
		return fmt.Errorf("reading %q: %w", data, err)
	}
	panicking := func(data []byte, _ any) error { panic(string(data)) }
	for _, c := range []struct {
		unmarshal    func([]byte, any) error
		value, fault string
	}{
		{json.Unmarshal, `§4111`, "syntax"},
		{json.Unmarshal, ``, "syntax"},
		{json.Unmarshal, `{"cents": 4111}`, "type mismatch"},
		{json.Unmarshal, `{"due": "4111"}`, "time.ParseError"},
		{quoting, `4111x`, "the decoder returned"},
		{panicking, `4111`, "panicked"},
	} {
		err := parallel.Typed(c.unmarshal, func(context.Context, *kgo.Record, *invoice) error { return nil })(t.Context(), &kgo.Record{Value: []byte(c.value)})
		wantErrorWith(t, err, "parallel_test.invoice", c.fault)
		if text := fmt.Sprintf("%v %+v", err, err); parallel.IsPermanent(err) != (c.fault != "panicked") || strings.Contains(text, "4111") || strings.Contains(text, "§") {
			t.Errorf("%q gives %q, permanent %t; want an error without the value, permanent unless it is a panic", c.value, text, parallel.IsPermanent(err))
		}
		if _, reached := errors.AsType[*json.SyntaxError](err); reached != (c.fault == "syntax") {
			t.Errorf("errors.As finds a syntax error in %q: %t", err, reached)
		}
	}
}

func TestTypedRetriesADecoderThatIsOnlyUnavailable(t *testing.T) {
	down := &net.OpError{Op: "dial", Err: errors.New("4111")}
	for cause, permanent := range map[error]bool{
		fmt.Errorf("schema 3: %w", down):                     false,
		parallel.RetryAfter(time.Second, errors.New("4111")): false,
		parallel.Overloaded(errors.New("4111")):              false,
		&url.Error{Op: "Get", Err: errors.New("4111")}:       false,
		parallel.Permanent(down):                             true,
	} {
		handler := parallel.Typed(func([]byte, any) error { return cause }, func(context.Context, *kgo.Record, *invoice) error { return nil })
		err := handler(t.Context(), &kgo.Record{Value: []byte("4111")})
		if !errors.Is(err, cause) || parallel.IsPermanent(err) != permanent || strings.Contains(err.Error(), "4111") {
			t.Errorf("%q gives %q, permanent %t; want %t, without the value", cause, err, parallel.IsPermanent(err), permanent)
		}
	}
}

// Some errors of the standard parsers are a net.Error, though no network is involved.
func TestTypedGivesUpOnABadAddressInTheValue(t *testing.T) {
	for name, unmarshal := range map[string]func([]byte, any) error{
		"IP":   func(data []byte, _ any) error { return json.Unmarshal(data, new(net.IP)) },
		"URL":  func(data []byte, _ any) error { return new(url.URL).UnmarshalBinary(data) },
		"port": func(data []byte, _ any) error { _, _, err := net.SplitHostPort(string(data)); return err },
	} {
		err := parallel.Typed(unmarshal, func(context.Context, *kgo.Record, *invoice) error { return nil })(t.Context(), &kgo.Record{Value: []byte(`"%4111%"`)})
		if !parallel.IsPermanent(err) || strings.Contains(err.Error(), "network") || strings.Contains(err.Error(), "4111") {
			t.Errorf("a bad %s gives %q, permanent %t; want a permanent error that blames the value", name, err, parallel.IsPermanent(err))
		}
	}
}

func TestAValueThatCannotBeDecodedIsDeadLetteredAtOnceAndATombstoneStaysOne(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		records := spelled("aaa")
		records[0].Value, records[1].Value, records[2].Value = []byte(`{"cents": 4111}`), []byte(`{}`), nil
		k.produce(records...)
		var tombstones []bool
		m := k.start(parallel.Config{DeadLetterTopic: deadTopic, Handler: parallel.Typed(json.Unmarshal, func(_ context.Context, _ *kgo.Record, v *invoice) error {
			tombstones = append(tombstones, v == nil)
			time.Sleep(2 * time.Second) // so that the next record is copied meanwhile
			return nil
		})})
		m.awaitFinished(3)
		wantSame(t, "tombstones", tombstones, false, true)
		dead := k.contents(deadTopic)[0]
		wantIs(t, "attempts", headerOf(dead, parallel.HeaderAttempts), "1")
		if text := headerOf(dead, parallel.HeaderError) + m.logs.String(); strings.Contains(text, "4111") {
			t.Errorf("the value is in %q", text)
		}
	})
}

type registryError struct{ status int }

func (e registryError) Error() string { return "the registry answered " + strconv.Itoa(e.status) }

func TestADecodersOwnErrorGivesARecordUpOnlyWhileOthersSucceed(t *testing.T) {
	for name, c := range map[string]struct {
		fails       func(id int, since time.Duration) bool
		least, most int64
	}{
		"its registry is down":    {func(_ int, since time.Duration) bool { return since < 3*time.Second }, 0, 64},
		"one value in ten is bad": {func(id int, _ time.Duration) bool { return id%10 == 0 }, 50, 50},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.produce(keyed(0, 500, 500)...)
				began := time.Now()
				decoder := func(data []byte, _ any) error {
					if id, _ := strconv.Atoi(string(data)); c.fails(id, time.Since(began)) {
						return registryError{503}
					}
					return nil
				}
				m := k.start(parallel.Config{DeadLetterTopic: deadTopic, Concurrency: 8, Handler: parallel.Typed(decoder, func(context.Context, *kgo.Record, *invoice) error { return nil })})
				s := m.awaitFinished(500)
				wantWithin(t, "dead letters", s.DeadLetters, c.least, c.most)
				if c.least > 0 {
					wantIs(t, "failed attempts", s.FailedAttempts, c.least)
				}
			})
		})
	}
}

func TestAFloodOfMalformedJSONIsPutAsideAtFullSpeed(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.produce(keyed(0, 300, 300)...) // numbers, which are no invoices
		m := k.start(parallel.Config{DeadLetterTopic: deadTopic, Handler: parallel.Typed(json.Unmarshal, func(context.Context, *kgo.Record, *invoice) error { return nil })})
		s := m.awaitFinished(300)
		wantIs(t, "dead letters", s.DeadLetters, 300)
		wantIs(t, "failed attempts", s.FailedAttempts, 300)
	})
}
