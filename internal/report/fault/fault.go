// Package fault tells faults that need a person from those that may pass, and
// keeps the list of the latter.
package fault

import (
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	fixSASL   = "check the SASL mechanism, user and password"
	fixFenced = "the transactional producer is fenced or expired, and its open transaction is aborted; start the process again"
)

// FixInstanceID is the fix for a static member whose id is in use.
const FixInstanceID = "another process has the same kgo.InstanceID; give each its own"

// fixes lists the errors that no retry mends.
var fixes = []struct {
	err error
	fix string
}{
	{kerr.TopicAuthorizationFailed, "grant this principal Read on the topics it consumes and Write on those it produces to"},
	{kerr.GroupAuthorizationFailed, "grant this principal Read on the group"},
	{kerr.ClusterAuthorizationFailed, "grant this principal IdempotentWrite on the cluster"},
	{kerr.TransactionalIDAuthorizationFailed, "grant this principal Write on transactional ids with Config.TransactionalIDPrefix"},
	{kerr.SaslAuthenticationFailed, fixSASL},
	{kerr.UnsupportedSaslMechanism, fixSASL},
	{kerr.IllegalSaslState, fixSASL},
	{kerr.FencedInstanceID, FixInstanceID},
	{kerr.InconsistentGroupProtocol, "pass kgo.Balancers with a balancer that the group's other members also have"},
	{kerr.UnsupportedAssignor, "pass kgo.Balancers with a balancer that the broker's group.consumer.assignors has"},
	{kerr.InvalidSessionTimeout, "keep kgo.SessionTimeout within the broker's group.min.session.timeout.ms and group.max.session.timeout.ms"},
	{kerr.InvalidGroupID, "choose another Config.Group"},
	{kerr.InvalidRegularExpression, "correct the pattern in Config.Topics"},
	{kerr.OffsetOutOfRange, "reset the group's offsets, or let kgo.ConsumeResetOffset do so"},
	{kerr.InvalidTransactionTimeout, "keep kgo.TransactionTimeout within the broker's transaction.max.timeout.ms"},
	{kerr.ProducerFenced, fixFenced},
}

// Error is a fault that ends a run.
type Error struct {
	Err error
	Fix string
}

func (e *Error) Error() string { return fmt.Sprintf("%v (%s)", e.Err, e.Fix) }
func (e *Error) Unwrap() error { return e.Err }

// Fatal returns err with its fix if no retry can mend it, and otherwise nil.
func Fatal(err error) error {
	if _, ok := errors.AsType[*Error](err); ok || err == nil {
		return err
	}
	for _, known := range fixes {
		if errors.Is(err, known.err) {
			return &Error{err, known.fix}
		}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &Error{err, "trust the broker's certificate in kgo.DialTLSConfig"}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return &Error{err, "this listener does not speak TLS; use another, or drop the TLS option"}
	}
	if _, ok := errors.AsType[*kgo.ErrDecompressTooLarge](err); ok {
		return &Error{err, "raise kgo.MaxDecompressBatchBytes"}
	}
	return nil
}

// FatalInTransaction is Fatal, for an error that a transactional producer met.
func FatalInTransaction(err error) error {
	if fatal := Fatal(err); fatal != nil {
		return fatal
	}
	for _, fenced := range []error{kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionalIDNotFound} {
		if errors.Is(err, fenced) {
			return &Error{err, fixFenced}
		}
	}
	return nil
}
