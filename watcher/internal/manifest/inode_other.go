//go:build !unix

package manifest

// fileID is equal for versions that are the same, and for few others.
func (v version) fileID() uint64 { return uint64(v.info.ModTime().UnixNano() + v.info.Size()) }
