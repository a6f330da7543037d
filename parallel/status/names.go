package status

import (
	"fmt"
	"hash/maphash"
	"strings"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// How many bytes of a key or name the page shows, in a list and in a sentence.
const (
	maxName       = 256
	maxInSentence = 40
)

// names is the only way in which keys and the names of tenants reach the page, its search included.
type names struct{ shown bool }

// key is empty unless keys are shown. It is quoted if it is not plain text.
func (n names) key(l *parallel.Lane) string {
	if !n.shown || l.Key == nil {
		return ""
	}
	return shorten(l.Key, maxName)
}

// tenant is a tenant's name if keys are shown, and otherwise a few digits that stand for it.
func (n names) tenant(name string) string {
	switch {
	case name == "":
		return "(none)"
	case !n.shown:
		return "#" + token(name)[:6]
	}
	return shorten([]byte(name), maxName)
}

// tenantPhrase names a tenant within a sentence.
func (n names) tenantPhrase(name string) string {
	if n.shown && name != "" {
		return "the tenant “" + shorten([]byte(name), maxInSentence) + "”"
	}
	return "the tenant " + n.tenant(name)
}

// lane names a lane within a sentence.
func (n names) lane(l *parallel.Lane) string {
	name := "the lane at " + recordName(l.Position)
	if n.shown && l.Key != nil {
		name = fmt.Sprintf("the lane of “%s” on %s/%d", shorten(l.Key, maxInSentence), l.Topic, l.Partition)
	}
	if l.Tenant != "" && (!n.shown || l.Tenant != string(l.Key)) {
		name += " (" + strings.TrimPrefix(n.tenantPhrase(l.Tenant), "the ") + ")"
	}
	return name
}

func shorten(name []byte, most int) string {
	if len(name) > most {
		return printable.Key(name[:most]) + "…"
	}
	return printable.Key(name)
}

var tokenSeed = maphash.MakeSeed()

// token stands for a text in a link or a form, for as long as the process lives. The
// text cannot be read from it.
func token(text string) string { return fmt.Sprintf("%016x", maphash.String(tokenSeed, text)) }
