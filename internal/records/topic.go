package records

import (
	"errors"
	"strings"
)

// unfitForTopic is no regular expression, since Emit asks for each record.
func unfitForTopic(c rune) bool {
	return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-'
}

// CheckTopic returns an error, worded to follow a subject, if Kafka cannot have
// a topic of that name. The error leaves the name out: it may be a record's data.
func CheckTopic(name string) error {
	switch {
	case name == "":
		return errors.New("is empty, want a topic name")
	case len(name) > 249 || name == "." || name == ".." || strings.ContainsFunc(name, unfitForTopic):
		return errors.New("is no topic name, want up to 249 of the characters a-z, A-Z, 0-9, '.', '_' and '-'")
	}
	return nil
}
