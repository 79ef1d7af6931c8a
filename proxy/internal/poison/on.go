//go:build poison

package poison

const On = true
