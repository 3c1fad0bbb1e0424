package manifest

// Unconfirmed is always nil: Confirm only waits, and never fails.
func (*Source) Unconfirmed() error { return nil }
