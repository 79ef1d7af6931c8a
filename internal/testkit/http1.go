package testkit

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// ErrNotCanonical marks HTTP/1 that a sender must not write, even where a
// recipient may take it.
var ErrNotCanonical = errors.New("not canonical HTTP/1")

// HTTP1 is a request or a response as it was on the wire. net/http would hide
// its letter case, its order and its framing.
type HTTP1 struct {
	Start            string // the request line or the status line
	Fields, Trailers Fields
	Body             string
}

// ReadHead reads a message up to its body, in its one canonical form.
func ReadHead(r *bufio.Reader) (m HTTP1, err error) {
	if m.Start, err = readLine(r); err != nil {
		return m, err
	}
	if parts := strings.SplitN(m.Start, " ", 3); len(parts) != 3 || !httpguts.ValidHeaderFieldValue(m.Start) ||
		!strings.HasPrefix(m.Start, "HTTP/1.") && !strings.HasPrefix(parts[2], "HTTP/1.") {
		return m, fmt.Errorf("%w: the first line is %.100q", ErrNotCanonical, m.Start)
	}
	m.Fields, err = readFields(r)
	return m, err
}

// ReadBody reads the body that the head announces. Of a response with no
// framing, that is the rest of the connection.
func (m *HTTP1) ReadBody(r *bufio.Reader) error {
	var body strings.Builder
	defer func() { m.Body = body.String() }()
	lengths, codings := m.Values("Content-Length"), m.Values("Transfer-Encoding")
	switch status := m.Status(); {
	case status/100 == 1 || status == 204 || status == 304:
		return nil
	case len(lengths)+len(codings) > 1 || len(codings) == 1 && !strings.EqualFold(codings[0], "chunked"):
		return fmt.Errorf("%w: lengths %q and codings %q", ErrNotCanonical, lengths, codings)
	case len(codings) == 1:
		return m.readChunks(&body, r)
	case len(lengths) == 1:
		_, err := copyCounted(&body, r, lengths[0], 10)
		return err
	case status != 0:
		_, err := io.Copy(&body, r)
		return err
	}
	return nil
}

func (m *HTTP1) readChunks(body io.Writer, r *bufio.Reader) error {
	for {
		line, err := readLine(r)
		if err != nil {
			return err
		}
		if size, err := copyCounted(body, r, line, 16); err != nil {
			return err
		} else if size == 0 {
			m.Trailers, err = readFields(r)
			return err
		}
		if line, err = readLine(r); err != nil {
			return err
		} else if line != "" {
			return fmt.Errorf("%w: %.100q follows a chunk", ErrNotCanonical, line)
		}
	}
}

func copyCounted(body io.Writer, r io.Reader, count string, base int) (int64, error) {
	size, err := strconv.ParseUint(count, base, 63)
	if err != nil {
		return 0, fmt.Errorf("%w: the size %.100q", ErrNotCanonical, count)
	}
	return io.CopyN(body, r, int64(size))
}

func readLine(r *bufio.Reader) (string, error) {
	line, err := r.ReadString('\n')
	if err != nil {
		return line, err
	}
	line, found := strings.CutSuffix(line, "\r\n")
	if !found {
		return line, fmt.Errorf("%w: %.100q ends in a bare LF", ErrNotCanonical, line)
	}
	return line, nil
}

func readFields(r *bufio.Reader) (fields Fields, err error) {
	for {
		line, err := readLine(r)
		if line == "" || err != nil {
			return fields, err
		}
		name, value, found := strings.Cut(line, ":")
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("%w: the field %.100q", ErrNotCanonical, line)
		}
		fields = append(fields, name, strings.Trim(value, " \t"))
	}
}

// Status returns a response's status, and zero for a request.
func (m *HTTP1) Status() (status int) {
	if strings.HasPrefix(m.Start, "HTTP/") {
		status, _ = strconv.Atoi(strings.Split(m.Start, " ")[1])
	}
	return status
}

// Target returns a request's target.
func (m *HTTP1) Target() string {
	return strings.Split(m.Start, " ")[1]
}

// Values returns the values of a header, whatever the case of its name.
func (m *HTTP1) Values(name string) (values []string) {
	for field := range slices.Chunk(m.Fields, 2) {
		if strings.EqualFold(field[0], name) {
			values = append(values, field[1])
		}
	}
	return values
}

// Closes reports whether the message says that it is its connection's last.
func (m *HTTP1) Closes() bool {
	options := m.Values("Connection")
	return httpguts.HeaderValuesContainsToken(options, "close") ||
		strings.HasPrefix(m.Start, "HTTP/1.0") && !httpguts.HeaderValuesContainsToken(options, "keep-alive")
}
