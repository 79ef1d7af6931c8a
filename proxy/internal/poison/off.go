//go:build !poison

// Package poison overwrites lent memory once it has been given back, in a build
// with the tag poison. Code that kept a lent string or slice then fails its tests
// at once, and not only when the memory happens to be reused.
package poison

func Fill([]byte) {}
