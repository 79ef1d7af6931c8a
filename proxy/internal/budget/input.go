package budget

// Input is the charge for a read buffer that waits for the rest of its bytes, or
// for its turn. That is fixed, but nothing makes it end. So past a quarter of
// the budget it is queued instead, and idle clients cannot lock out the rest.
type Input struct{ fixed, queued Account }

// Open ties i to b. With no owner it is never evicted.
func (i *Input) Open(b *Budget, owner Owner) {
	i.fixed.Open(b, Fixed, nil)
	if i.queued.Open(b, Queued, owner); owner == nil {
		i.queued.kind = Fixed
	}
}

// Set records a read buffer, and the part of a head that a slow peer has yet to finish.
func (i *Input) Set(buffer, partial int, progress bool) {
	b := i.fixed.budget
	if buffer > int(i.fixed.charged) && b.fixed.Load()+int64(buffer) > b.limit/4 {
		buffer, partial = 0, partial+buffer
	}
	if i.fixed.Set(buffer); progress {
		i.queued.Advance(partial)
	} else {
		i.queued.Set(partial)
	}
}
