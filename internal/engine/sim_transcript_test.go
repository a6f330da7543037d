package engine_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
)

var transcripts = flag.String("transcripts", "",
	"append a hash of all that happens in each simulated history to this `file`; a change that keeps the engine's behaviour keeps the sorted lines")

// logf adds a line to the story that is printed if the history fails.
func (w *world) logf(format string, args ...any) {
	w.t.Logf(format, args...)
	if w.transcript != nil {
		_, _ = fmt.Fprintf(w.transcript, format, args...) // a hash takes every write
	}
}

// transcribe adds what the engine has handed out to the hash, and not to the story.
func (w *world) transcribe(values ...any) {
	if w.transcript == nil {
		return
	}
	if err := json.NewEncoder(w.transcript).Encode(values); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) saveTranscript() {
	if w.transcript == nil {
		return
	}
	file, err := os.OpenFile(*transcripts, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	if err == nil {
		_, err = fmt.Fprintf(file, "%s salt=%d %016x\n", w.t.Name(), w.salt, w.transcript.Sum64())
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		w.t.Fatal(err)
	}
}
