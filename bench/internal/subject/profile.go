package subject

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"time"
)

// Profile has splitproxy profile its CPU for duration, rounded up to seconds. The
// request leaves before the generator takes the only thread, and save awaits the reply.
func (p *Process) Profile(duration time.Duration) (save func(file string) error, err error) {
	conn, err := net.Dial("tcp", p.admin.String())
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(duration + startTimeout))
	_, err = fmt.Fprintf(conn, "GET /debug/pprof/profile?seconds=%.0f HTTP/1.1\r\nHost: %v\r\n\r\n", math.Ceil(duration.Seconds()), p.admin)
	return func(file string) error {
		defer func() { _ = conn.Close() }()
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return err
		}
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("profile: %s: %s", response.Status, body)
		}
		return os.WriteFile(file, body, 0o644)
	}, err
}
