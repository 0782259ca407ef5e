package rest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/srptd/srptd/internal/api"
)

// An export can fail long after its status 200. The server then breaks the connection before the last
// chunk, which every client notices. Only one that sends "TE: trailers" is told why instead, by this
// trailer: it is exportComplete, or else a code, a space and an escaped message.
const (
	resultTrailer  = "Srptd-Result"
	exportComplete = "complete"
	// maxReason keeps the trailer, once escaped, within the 4 KiB that Go's client reads.
	maxReason = 1200

	octets = "application/octet-stream"
)

func serveImport(w http.ResponseWriter, r *http.Request, c call) error {
	outcome, err := c.Import(c.ctx, c.by, api.Import{
		Name: c.params["disk"], Pool: c.params["pool"], Image: c.params["image"], Format: c.params["format"],
		Unchecked: c.flag("unchecked"), BlockSize: c.number("block_size"),
	}, r.Body)
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, outcome)
}

// Import implements api.Service. It ignores body if the request names an image.
func (c *Client) Import(ctx context.Context, _ api.Caller, request api.Import, body io.Reader) (api.DiskOutcome, error) {
	values := params{
		"disk": request.Name, "pool": request.Pool, "image": request.Image, "format": request.Format,
		"unchecked": strconv.FormatBool(request.Unchecked), "block_size": strconv.Itoa(request.BlockSize),
	}
	if request.Image != "" || body == nil {
		body = http.NoBody
	} else {
		body = io.NopCloser(body) // It stays the caller's.
	}
	return decode[api.DiskOutcome](c.send(ctx, importDisk, values, body)) //nolint:bodyclose // decode closes it.
}

// exportWriter holds the status back until there is data, so that an early failure is an ordinary error.
type exportWriter struct {
	w       http.ResponseWriter
	started bool
}

func (e *exportWriter) Write(data []byte) (int, error) {
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", octets)
		e.w.Header().Set("Trailer", resultTrailer)
	}
	return e.w.Write(data)
}

func serveExport(w http.ResponseWriter, r *http.Request, c call) error {
	if !r.ProtoAtLeast(1, 1) {
		return api.Invalid.Errorf("an export needs HTTP/1.1, since in 1.0 a cut answer looks whole")
	}
	out := &exportWriter{w: w}
	err := c.Export(c.ctx, c.by, c.snapshot(), c.params["since"], out)
	switch {
	case err == nil:
		_, _ = out.Write(nil)
		w.Header().Set(resultTrailer, exportComplete)
	case !out.started:
		return err
	case strings.Contains(r.Header.Get("TE"), "trailers"):
		failure := ErrorOf(err)
		w.Header().Set(resultTrailer, string(failure.Code)+" "+url.QueryEscape(clip(failure.Message, maxReason)))
	default:
		panic(http.ErrAbortHandler)
	}
	return nil
}

// Export implements api.Service. It succeeds only if the daemon has said that the stream is whole.
func (c *Client) Export(ctx context.Context, _ api.Caller, snapshot api.SnapshotName, since string, to io.Writer) error {
	response, err := c.send(ctx, exportSnapshot, params{"disk": snapshot.Disk, "snapshot": snapshot.Name, "since": since}, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	const incomplete = "the stream is incomplete, so discard it"
	if _, err := io.Copy(to, response.Body); err != nil {
		return fmt.Errorf("%s: %w", incomplete, err)
	}
	result := response.Trailer.Get(resultTrailer)
	if result == exportComplete {
		return nil
	}
	code, escaped, _ := strings.Cut(result, " ")
	reason, err := url.QueryUnescape(escaped)
	if err != nil || reason == "" {
		return fmt.Errorf("%s: the daemon has not confirmed its end", incomplete)
	}
	return api.Code(code).Errorf("%s: %s", incomplete, reason)
}
