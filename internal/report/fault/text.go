package fault

import (
	"fmt"
	"strings"
)

const maxTextBytes = 1024

// Text is err's message as valid UTF-8 of at most 1,024 bytes. It survives an
// Error method that panics.
func Text(err error) string {
	text := fmt.Sprint(err)
	if text == "" { // an empty text stands for no error
		return fmt.Sprintf("%T without text", err)
	}
	text = strings.ToValidUTF8(text[:min(len(text), 2*maxTextBytes)], "\uFFFD")
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxTextBytes)], ""))
}
