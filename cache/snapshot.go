package cache

// Snapshot returns the changes that would set every current resource, in no order.
func (c *Cache) Snapshot() []Change {
	c.mu.RLock()
	defer c.mu.RUnlock()
	n := 0
	for _, t := range c.tables {
		n += len(t.byName)
	}
	all := make([]Change, 0, n)
	for _, t := range c.tables {
		for name, r := range t.byName {
			all = append(all, Change{t.typ, name, r})
		}
	}
	return all
}
