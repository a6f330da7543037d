package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"

	"github.com/google/pprof/profile"
)

// profiles covers only the measured stretches, so that writing a backlog and
// the runs that those are compared with stay out.
type profiles struct {
	cpu, allocs, mutex recording
	suspended          bool
}

// recording is the sum of its parts. Without a path it is switched off.
type recording struct {
	path  string
	parts []*profile.Profile
}

func (p *profiles) wanted() []*recording {
	var wanted []*recording
	for _, r := range []*recording{&p.cpu, &p.allocs, &p.mutex} {
		if r.path != "" {
			wanted = append(wanted, r)
		}
	}
	return wanted
}

// create sets the sampling rates, and finds a bad path before anything runs.
func (p *profiles) create() error {
	if p.allocs.path != "" {
		runtime.MemProfileRate = 16 << 10
	}
	if p.mutex.path != "" {
		runtime.SetMutexProfileFraction(10)
	}
	for _, r := range p.wanted() {
		if err := os.WriteFile(r.path, nil, 0o644); err != nil {
			return fmt.Errorf("creating a profile: %w", err)
		}
	}
	return nil
}

// without keeps a trial out of the profiles.
func (p *profiles) without(run trial) trial {
	return func(ctx context.Context) (outcome, error) {
		p.suspended = true
		defer func() { p.suspended = false }()
		return run(ctx)
	}
}

// during adds what measured does to the profiles.
func (p *profiles) during(measured func() error) error {
	if p.suspended {
		return measured()
	}
	if err := p.snapshot(-1); err != nil {
		return err
	}
	if p.cpu.path == "" {
		return errors.Join(measured(), p.snapshot(1))
	}
	var samples bytes.Buffer
	if err := pprof.StartCPUProfile(&samples); err != nil {
		return err
	}
	err := measured()
	pprof.StopCPUProfile()
	return errors.Join(err, p.snapshot(1), p.cpu.add(&samples, 1))
}

// snapshot adds or subtracts the running totals of allocations and contention.
func (p *profiles) snapshot(sign float64) error {
	for name, r := range map[string]*recording{"allocs": &p.allocs, "mutex": &p.mutex} {
		if r.path == "" {
			continue
		}
		runtime.GC() // allocations are published by a collection
		var totals bytes.Buffer
		if err := pprof.Lookup(name).WriteTo(&totals, 0); err != nil {
			return err
		}
		if err := r.add(&totals, sign); err != nil {
			return err
		}
	}
	return nil
}

func (r *recording) add(encoded *bytes.Buffer, sign float64) error {
	part, err := profile.Parse(encoded)
	if err != nil {
		return fmt.Errorf("profile %s: %w", r.path, err)
	}
	part.Scale(sign)
	r.parts = append(r.parts, part)
	return nil
}

func (p *profiles) write() error {
	for _, r := range p.wanted() {
		if len(r.parts) == 0 {
			return fmt.Errorf("profile %s: no run was measured", r.path)
		}
		sum, err := profile.Merge(r.parts)
		if err != nil {
			return fmt.Errorf("profile %s: %w", r.path, err)
		}
		var encoded bytes.Buffer
		if err := errors.Join(sum.Write(&encoded), os.WriteFile(r.path, encoded.Bytes(), 0o644)); err != nil {
			return err
		}
	}
	return nil
}
