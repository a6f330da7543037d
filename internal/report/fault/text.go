package fault

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

const maxTextBytes = 1024

// Text is err's message as valid UTF-8 of at most 1,024 bytes. It survives an
// Error method that panics.
func Text(err error) string {
	text := message(err)
	if text == "" { // an empty text stands for no error
		return fmt.Sprintf("%T without text", err)
	}
	if len(text) <= maxTextBytes && utf8.ValidString(text) {
		return text
	}
	text = strings.ToValidUTF8(text[:min(len(text), 2*maxTextBytes)], "\uFFFD")
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], ""))
}

func message(err error) (text string) {
	defer func() {
		if recover() != nil {
			text = fmt.Sprint(err) // which words the panic
		}
	}()
	return err.Error()
}
