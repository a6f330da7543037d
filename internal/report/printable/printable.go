// Package printable makes text from outside safe to show to a person.
package printable

import (
	"strconv"
	"strings"
	"unicode"
)

// Text quotes text that holds anything a terminal might act on, or that a reader
// could not see: control characters, direction marks and bytes that are not UTF-8.
func Text(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }) {
		return strconv.Quote(text)
	}
	return text
}

// Key is Text for a record's key. It also quotes a key that is empty, has spaces
// at an end or looks quoted, so that different keys never look the same.
func Key(key []byte) string {
	text := string(key)
	if text == "" || text[0] == '"' || text != strings.TrimSpace(text) {
		return strconv.Quote(text)
	}
	return Text(text)
}
