package main

import (
	"fmt"
	"os"
)

// spoolMemory is how many bytes a spool keeps in memory.
const spoolMemory = 32 << 20

// spool holds bytes to be read in any order. What does not fit in memory goes to a temporary file.
type spool struct {
	file    *os.File
	written int64  // to the file
	tail    []byte // what follows those
}

// add returns where it has put b.
func (s *spool) add(b []byte) (at int64, err error) {
	if len(s.tail)+len(b) > spoolMemory {
		if err := s.spill(); err != nil {
			return 0, fmt.Errorf("the letters do not fit in memory, so they need a temporary file; choose fewer, or set TMPDIR: %w", err)
		}
	}
	at, s.tail = s.written+int64(len(s.tail)), append(s.tail, b...)
	return at, nil
}

func (s *spool) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "sluice-redrive-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // so that a crash leaves no letters behind; Windows refuses, and close tries again
	}
	_, err = s.file.Write(s.tail)
	s.written, s.tail = s.written+int64(len(s.tail)), s.tail[:0]
	return err
}

// get returns what one call of add was given. It is valid until the next add.
func (s *spool) get(at int64, size int) ([]byte, error) {
	if at >= s.written {
		return s.tail[at-s.written:][:size], nil
	}
	b := make([]byte, size)
	_, err := s.file.ReadAt(b, at)
	return b, err
}

func (s *spool) close() {
	if s.file != nil {
		_, _ = s.file.Close(), os.Remove(s.file.Name())
	}
}
