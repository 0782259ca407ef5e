package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/daemon/httpserve"
)

const routeTrace = "/v1/trace"

// Tracer is a Service that can show hosts' commands. The daemon and Client both implement it.
type Tracer interface {
	// Trace writes an activity.Line of JSON for each command, until ctx or the daemon ends. It writes nothing if it refuses.
	Trace(ctx context.Context, filter activity.Filter, out io.Writer) error
}

// TraceOutput is a writer that can be made to give up on a reader that has stalled.
type TraceOutput interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}

// traceAnswer sends each write at once.
type traceAnswer struct {
	*http.ResponseController
	w     io.Writer
	begun bool
}

func (a *traceAnswer) Write(data []byte) (int, error) {
	a.begun = true
	n, err := a.w.Write(data)
	if err == nil {
		err = a.Flush()
	}
	return n, err
}

func serveTrace(t Tracer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		filter, err := parseFilter(r.URL.RawQuery)
		out := &traceAnswer{ResponseController: http.NewResponseController(w), w: w}
		if err == nil {
			httpserve.Linger(w, r)
			w.Header().Set("Content-Type", "application/x-ndjson")
			err = t.Trace(r.Context(), filter, out)
		}
		if err != nil && !out.begun {
			fail(w, Report{}, err)
		}
	}
}

func parseFilter(query string) (filter activity.Filter, err error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return filter, &RejectedError{err}
	}
	for name := range values {
		switch value := values.Get(name); name {
		case "host":
			filter.Host = value
		case "disk":
			filter.Disk = value
		case "errors":
			filter.Errors, err = strconv.ParseBool(value)
			if err != nil {
				return filter, Reject("errors must be true or false, not %.32q", value)
			}
		default:
			return filter, Reject("a trace has no filter %.32q; there are host, disk and errors", name)
		}
	}
	return filter, nil
}

// Trace implements Tracer.
func (c *Client) Trace(ctx context.Context, filter activity.Filter, out io.Writer) error {
	query := url.Values{"host": {filter.Host}, "disk": {filter.Disk}, "errors": {strconv.FormatBool(filter.Errors)}}
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://srptd"+routeTrace+"?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	response, err := c.Do(r)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		_, err = io.Copy(out, response.Body)
		return err
	}
	var failed failure
	if json.NewDecoder(response.Body).Decode(&failed) != nil {
		return fmt.Errorf("the daemon answered %q; %w", response.Status, errOlder)
	}
	if err = errors.New(failed.Error); response.StatusCode == http.StatusBadRequest {
		err = &RejectedError{err}
	}
	return err
}
