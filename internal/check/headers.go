package check

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxHeaderFile is the most that the sidecar takes in one request's headers.
const maxHeaderFile = 256 << 10

// reservedHeaders would change how a request travels, or hide its reply's text.
var reservedHeaders = []string{"Accept-Encoding", "Connection", "Content-Length", "Keep-Alive", "Te", "Transfer-Encoding", "Upgrade"}

// parseHeaders reads the values of -H. An error says where the mistake is and
// never quotes it: any part of a malformed header may be the secret.
func parseHeaders(args []string) (http.Header, error) {
	header := http.Header{}
	for i, arg := range args {
		if path, ok := strings.CutPrefix(arg, "@"); ok {
			if err := addHeaderFile(header, path); err != nil {
				return nil, fmt.Errorf("-H @%s: %w", path, err)
			}
		} else if err := addHeader(header, arg); err != nil {
			return nil, fmt.Errorf("-H number %d: %w", i+1, err)
		}
	}
	return header, nil
}

func addHeaderFile(header http.Header, path string) (err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return errors.Unwrap(err)
		}
		defer func() { _ = file.Close() }()
	}
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxHeaderFile+1))
	if err != nil {
		return err
	} else if len(text) > maxHeaderFile {
		return fmt.Errorf("the file is over %d KiB", maxHeaderFile>>10)
	}
	found := false
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		if err := addHeader(header, line); err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
		found = true
	}
	if !found {
		return errors.New("the file holds no header")
	}
	return nil
}

// addHeader takes curl's forms: "Name: value", "Name;" for an empty value, and
// "Name:" to send none.
func addHeader(header http.Header, line string) error {
	name, value, hasColon := strings.Cut(strings.TrimSpace(line), ":")
	sendEmpty := false
	if !hasColon {
		name, sendEmpty = strings.CutSuffix(name, ";")
	}
	name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
	switch {
	case !hasColon && !sendEmpty, !httpguts.ValidHeaderFieldName(name):
		return errors.New(`a header must look like "Name: value"`)
	case !httpguts.ValidHeaderFieldValue(value):
		return errors.New("the value holds a line break or another control character")
	case name == "Host" && !httpguts.ValidHostHeader(value):
		return errors.New("the value of Host must look like host[:port]")
	case slices.Contains(reservedHeaders, name):
		return fmt.Errorf("the check must choose %s itself; leave it out", name)
	case value == "" && !sendEmpty:
		header[name] = nil
	default:
		header.Add(name, value)
	}
	return nil
}
