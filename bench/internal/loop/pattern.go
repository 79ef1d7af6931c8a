package loop

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Pattern is bytes that the kernel sends without copying them. Otherwise the
// two ends of a transfer would copy as much as the proxy between them does.
type Pattern struct {
	file *os.File
	size int
}

// NewPattern keeps data in a file in memory.
func NewPattern(data []byte) (*Pattern, error) {
	fd, err := unix.MemfdCreate("pattern", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	p := &Pattern{file: os.NewFile(uintptr(fd), "pattern"), size: len(data)}
	_, err = p.file.Write(data)
	return p, err
}

// repetition is the part of a SendRepeated that is still to leave.
type repetition struct {
	pattern      *Pattern
	offset, left int
}

// SendRepeated sends size bytes of pattern, repeated, after what is queued. It
// is for plaintext, and nothing else may be sent until it has drained.
func (s *Socket) SendRepeated(pattern *Pattern, size int) {
	s.repeat = repetition{pattern: pattern, left: size}
	s.schedule()
}

func (r *repetition) write(fd int) error {
	offset := int64(r.offset)
	n, err := unix.Sendfile(fd, int(r.pattern.file.Fd()), &offset, min(r.left, r.pattern.size-r.offset))
	if err == nil {
		r.offset, r.left = (r.offset+n)%r.pattern.size, r.left-n
	} else if !errors.Is(err, unix.EAGAIN) {
		return err
	}
	return nil
}
