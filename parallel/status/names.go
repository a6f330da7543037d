package status

import (
	"fmt"
	"hash/maphash"

	"github.com/sluice/sluice/internal/report/printable"
	"github.com/sluice/sluice/parallel"
)

// maxName is how many bytes of a key the page shows.
const maxName = 256

// names is the only way in which keys reach the page, its search included.
type names struct{ shown bool }

// key is empty unless keys are shown. It is quoted if it is not plain text.
func (n names) key(l *parallel.Lane) string {
	if !n.shown || l.Key == nil {
		return ""
	}
	return shorten(l.Key, maxName)
}

// lane names a lane within a sentence.
func (n names) lane(l *parallel.Lane) string {
	const most = 40
	if !n.shown || l.Key == nil {
		return "the lane at " + recordName(l.Position)
	}
	return fmt.Sprintf("the lane of “%s” on %s/%d", shorten(l.Key, most), l.Topic, l.Partition)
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
