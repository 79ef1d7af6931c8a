package e2e

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

// The kinds here are web exchanges that last, or whose two directions end at
// different times. A frame that is written at the wrong moment lands in one.

const (
	uploadPath     = "/upload"
	unbufferedPath = "/unbuffered" // testdata/nginx.conf knows it
	refusePath     = "/refuse"
	earlyPath      = "/early"
	eventsPath     = "/events"
	endlessPath    = "/events/endless"

	eventCount = 3
)

func serveStreams(backend *testkit.Backend) {
	for _, path := range []string{uploadPath, unbufferedPath} {
		backend.HandleWeb(path, func(w http.ResponseWriter, r *http.Request) {
			body, err := io.ReadAll(r.Body)
			if err != nil {
				panic(http.ErrAbortHandler)
			}
			_, _ = w.Write(receipt(body))
		})
	}
	backend.HandleWeb(refusePath, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		replyEarly(w, r, http.StatusRequestEntityTooLarge)
	})
	backend.HandleWeb(earlyPath, func(w http.ResponseWriter, r *http.Request) { replyEarly(w, r, http.StatusAccepted) })
	backend.HandleWeb(eventsPath, sendEvents)
	backend.HandleWeb(endlessPath, func(w http.ResponseWriter, r *http.Request) {
		// HAProxy learns that a client has left only by writing to it.
		for ; r.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			sendEvents(w, r)
		}
	})
}

// replyEarly answers in full, and only then reads the body.
func replyEarly(w http.ResponseWriter, r *http.Request, status int) {
	control, reply := http.NewResponseController(w), receipt(payloadFor(r))
	_ = control.EnableFullDuplex()
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	w.WriteHeader(status)
	_, _ = w.Write(reply)
	_ = control.Flush()
	_, _ = io.Copy(io.Discard, r.Body)
}

func sendEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	next := event(payloadFor(r))
	for range eventCount {
		_, _ = w.Write(next)
		_ = http.NewResponseController(w).Flush()
	}
}

func receipt(body []byte) []byte {
	return fmt.Appendf(nil, "%d bytes, sum %x", len(body), crc32.ChecksumIEEE(body))
}

func event(data []byte) []byte { return fmt.Appendf(nil, "data: %s\n\n", receipt(data)) }

// file is particular to id, and up to two windows long.
func file(id int) []byte {
	part := payload(id)
	return bytes.Repeat(part, 1+(4<<10<<(id%6))/len(part))
}

func (c *client) upload(ctx context.Context, id int) error {
	body := file(id)
	return c.web(ctx, id, http.MethodPut, uploadPath, "", body, receipt(body))
}

func (c *client) chunkedUpload(ctx context.Context, id int) error {
	body := file(id)
	response, err := c.open(ctx, id, http.MethodPut, unbufferedPath, "", body, -1)
	if err != nil {
		return err
	}
	return checkReply(response, http.StatusOK, receipt(body))
}

func (c *client) refusedUpload(ctx context.Context, id int) error {
	return c.answeredEarly(ctx, id, refusePath, http.StatusRequestEntityTooLarge)
}

func (c *client) earlyReply(ctx context.Context, id int) error {
	return c.answeredEarly(ctx, id, earlyPath, http.StatusAccepted)
}

func (c *client) answeredEarly(ctx context.Context, id int, path string, status int) error {
	body := file(id)
	response, err := c.open(ctx, id, http.MethodPut, path, "", body, len(body))
	if err != nil {
		return err
	}
	return checkReply(response, status, receipt(payload(id)))
}

func (c *client) events(ctx context.Context, id int) error {
	return c.web(ctx, id, http.MethodGet, eventsPath, "", nil, bytes.Repeat(event(payload(id)), eventCount))
}

func (c *client) abandonedEvents(ctx context.Context, id int) error {
	response, err := c.open(ctx, id, http.MethodGet, endlessPath, "", nil, 0)
	if err != nil {
		return err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	want := event(payload(id))
	response.Body = io.NopCloser(io.LimitReader(response.Body, int64(len(want))))
	return checkReply(response, http.StatusOK, want)
}
