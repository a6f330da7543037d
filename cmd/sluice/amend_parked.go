package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// overruling returns the entries of m that say the record is unfinished, whatever the set
// says: that of its tenant, and that of its lane. An entry can only move past its first record.
func (a amendment) overruling(m commit.Metadata, inSet bool) (entries []*commit.ParkedLane, _ error) {
	for _, ofTenant := range []bool{true, false} {
		entry, err := a.entryByName(m, ofTenant)
		if m.Parked.KeyFunc && (!ofTenant || m.Parked.Tenancy == commit.TenantsByFunc) {
			entry, err = a.entryByOffset(m, ofTenant, inSet, len(entries) > 0)
		}
		if err != nil {
			return nil, err
		}
		if entry != nil {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// nameOf is how m names r's tenant or its lane, if no function of the service's has a part in that.
func nameOf(m commit.Metadata, r *kgo.Record, ofTenant bool) uint64 {
	var name []byte
	for _, h := range r.Headers {
		if commit.TenantsByHeader(h.Key) == m.Parked.Tenancy {
			name = h.Value
		}
	}
	tenant := ordering.TenantOf(m.TopicID, name)
	switch {
	case ofTenant:
		return uint64(tenant)
	case len(name) == 0:
		return uint64(ordering.Key.Lane(m.TopicID, r.Key, r.Offset))
	}
	return uint64(ordering.Key.TenantLane(m.TopicID, tenant, r.Key, r.Offset))
}

// entryByName returns the entry of the record's tenant or of its lane, if the record is under it.
func (a amendment) entryByName(m commit.Metadata, ofTenant bool) (*commit.ParkedLane, error) {
	offset, name := a.record.Offset, nameOf(m, a.record, ofTenant)
	i := slices.IndexFunc(m.Parked.Lanes, func(l commit.ParkedLane) bool { return l.Tenant == ofTenant && l.Lane == name && l.First <= offset })
	if i < 0 {
		return nil, nil
	}
	entry := &m.Parked.Lanes[i]
	if entry.First == offset {
		return entry, nil
	}
	first, err := a.first(entry.First, m.ReadCommitted, func(r *kgo.Record) bool { return nameOf(m, r, ofTenant) == name })
	switch {
	case err != nil || first == offset:
		return entry, err
	case ofTenant:
		return nil, fmt.Errorf("the record's tenant is parked, and only its first parked record, at offset %d, can be skipped here: "+
			"the running service can skip them all", first)
	}
	return nil, fmt.Errorf("the record waits in a parked lane, of which only the first, at offset %d, can be skipped", first)
}

// entryByOffset is entryByName where only a function of the service's can give the name. A lane's
// entry begins at a record of the lane, but a tenant's need not. Should the answer be wrong, the
// entries fail the next owner's check, and records repeat instead of being lost.
func (a amendment) entryByOffset(m commit.Metadata, ofTenant, inSet, underTenant bool) (entry *commit.ParkedLane, _ error) {
	offset, startHere, startBelow := a.record.Offset, 0, 0
	for i, l := range m.Parked.Lanes {
		switch {
		case l.Tenant != ofTenant:
		case l.First == offset:
			entry, startHere = &m.Parked.Lanes[i], startHere+1
		case l.First < offset:
			startBelow++
		}
	}
	isHole := !inSet && len(m.Finished) > 0 && offset < m.Finished[len(m.Finished)-1].End
	switch {
	case isHole, startHere+startBelow == 0:
		return nil, nil
	case ofTenant:
		return nil, errors.New("the service has a TenantFunc, so it cannot be told whether the record's tenant is parked: " +
			`only a hole, as "sluice lag" lists them, can be skipped`)
	case startHere == 1 && inSet && !underTenant:
		return entry, nil
	}
	return nil, errors.New("the service has a KeyFunc or a TenantFunc, so it cannot be told whether the record waits in a parked lane: " +
		`only a hole or the first record of a parked lane, as "sluice lag" lists them, can be skipped`)
}
