package subject

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Memory is what a process holds, in bytes.
type Memory struct {
	// Resident is now, and Peak is that at its highest.
	Resident, Peak int
	// Kernel is in its TCP sockets and its pipes, which a container's limit counts too.
	Kernel int
	// Connections counts those sockets.
	Connections int
}

func (m Memory) Total() int { return m.Resident + m.Kernel }

// Memory fails if the process has exited.
func (p *Process) Memory() (m Memory, err error) {
	files := map[string]string{} // from what each is, such as socket:[7], to a path to it
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.pid))
	for _, path := range paths {
		if name, err := os.Readlink(path); err == nil {
			files[name] = path
		}
	}
	err = cmp.Or(p.alive(), m.addResident(p.pid), m.addSockets(files), m.addPipes(files))
	return m, err
}

func (m *Memory) addResident(pid int) error {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return err
	}
	for name, total := range map[string]*int{"VmRSS:": &m.Resident, "VmHWM:": &m.Peak} {
		var kibibytes int
		_, value, _ := bytes.Cut(status, []byte(name))
		if _, err := fmt.Sscan(string(value), &kibibytes); err != nil {
			return fmt.Errorf("%s of process %d: %w", name, pid, err)
		}
		*total += kibibytes << 10
	}
	return nil
}

// A socket is charged for what it has received, set aside, and queued to send.
var socketLine = regexp.MustCompile(`ino:(\d+) .*skmem:\(r(\d+),rb\d+,t\d+,tb\d+,f(\d+),w(\d+)`)

func (m *Memory) addSockets(files map[string]string) error {
	output, err := exec.Command("ss", "--tcp", "--numeric", "--memory", "--extended", "--oneline").Output()
	if err != nil {
		return fmt.Errorf("ss (package iproute2): %w", err)
	}
	for _, match := range socketLine.FindAllStringSubmatch(string(output), -1) {
		if files["socket:["+match[1]+"]"] == "" {
			continue
		}
		m.Connections++
		for _, field := range match[2:] {
			n, _ := strconv.Atoi(field)
			m.Kernel += n
		}
	}
	return nil
}

// addPipes counts the bodies that are being spliced.
func (m *Memory) addPipes(files map[string]string) error {
	for name, path := range files {
		if !strings.HasPrefix(name, "pipe:") {
			continue
		}
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			continue // it has been closed since
		}
		n, err := unix.IoctlGetUint32(fd, unix.TIOCINQ)
		if _ = unix.Close(fd); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		m.Kernel += int(n)
	}
	return nil
}
