package engine

// HeldByHunt reports whether a round, or a mark that is not yet stored, may keep tp's records from starting.
func (e *Engine) HeldByHunt(tp TopicPartition) bool {
	return e.hunt.Busy() || e.owned.byName[tp].hunt.AwaitsCommit()
}
