package printable

import "strings"

// Pattern returns text with a 0 in the place of each number, and those numbers.
// Errors with one pattern most likely have one cause. A duration, an address, a
// time or a hexadecimal id counts as one number, and the pattern has no other digit.
func Pattern(text string) (pattern string, numbers []string) {
	var words strings.Builder
	words.Grow(len(text))
	for i := 0; i < len(text); {
		n := 0
		if i == 0 || !isLetter(text[i-1]) {
			n = idLength(text[i:])
		}
		if n == 0 && isDigit(text[i]) {
			n = numberLength(text[i:])
		}
		if n == 0 {
			words.WriteByte(text[i])
			i++
			continue
		}
		words.WriteByte('0')
		numbers, i = append(numbers, text[i:i+n]), i+n
	}
	return words.String(), numbers
}

// idLength is that of the UUID or other long hexadecimal word that text begins with, or 0.
func idLength(text string) (n int) {
	const shortest = 8
	for n < len(text) && (isHex(text[n]) || n >= shortest && text[n] == '-') {
		n++
	}
	if n < shortest || n < len(text) && isLetter(text[n]) || !strings.ContainsAny(text[:n], "0123456789") {
		return 0
	}
	return n
}

// numberLength is that of the number that text begins with. It takes in units and
// inner marks, as in 1h2m3.5s, 10.0.0.7:443 or 2030-01-31T09:00:00Z.
func numberLength(text string) (n int) {
	for n < len(text) {
		switch b := text[n]; {
		case isDigit(b), isLetter(b), strings.IndexByte(".,:+-", b) >= 0 && n+1 < len(text) && isDigit(text[n+1]):
			n++
		case strings.HasPrefix(text[n:], "µ"):
			n += len("µ")
		default:
			return n
		}
	}
	return n
}

func isDigit(b byte) bool  { return '0' <= b && b <= '9' }
func isLetter(b byte) bool { return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' }
func isHex(b byte) bool    { return isDigit(b) || 'a' <= b && b <= 'f' || 'A' <= b && b <= 'F' }
