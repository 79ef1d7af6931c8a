package service

import (
	"bytes"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

var ErrWrongBody = errors.New("wrong body")

// FileChecker fails at the first write that differs from File, repeated.
type FileChecker struct{ offset int }

func (c *FileChecker) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), len(File)-c.offset)
		if !bytes.Equal(rest[:n], File[c.offset:][:n]) {
			return 0, ErrWrongBody
		}
		rest, c.offset = rest[n:], (c.offset+n)%len(File)
	}
	return len(data), nil
}

// FileSender has the kernel send File without copying it. Otherwise the two ends
// of a transfer would copy as much as the proxy between them does.
type FileSender struct{ file *os.File }

func (s *FileSender) Send(to io.Writer) (int64, error) {
	if s.file == nil {
		fd, err := unix.MemfdCreate("file", unix.MFD_CLOEXEC)
		if err != nil {
			return 0, os.NewSyscallError("memfd_create", err)
		}
		s.file = os.NewFile(uintptr(fd), "file")
		if _, err := s.file.Write(File); err != nil {
			return 0, err
		}
	}
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	return io.CopyN(to, s.file, int64(len(File)))
}
