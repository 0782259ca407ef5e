package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"syscall"
)

// Two reasons why a Client gets no answer.
var (
	ErrNotRunning = errors.New("no srptd is running")
	ErrForbidden  = errors.New("only the daemon's user may open")
)

var errOlder = errors.New("it may be older than this command")

// Client is the Service of a running daemon.
type Client struct {
	socket string
	http   http.Client
}

// NewClient returns a client of the socket at path. It connects for each call.
func NewClient(path string) *Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}
	return &Client{socket: path, http: http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// Do sends any request to the socket. An error says what to do about it.
func (c *Client) Do(r *http.Request) (*http.Response, error) {
	response, err := c.http.Do(r)
	if err != nil {
		return nil, c.explain(err)
	}
	return response, nil
}

// Status implements Service.
func (c *Client) Status(ctx context.Context) (Status, error) {
	status, _, err := call[Status](ctx, c, http.MethodGet, routeStatus, nil)
	return status, err
}

// Reload implements Service.
func (c *Client) Reload(ctx context.Context, r ReloadRequest) (Report, error) {
	return post(ctx, c, routeReload, r)
}

// Upgrade implements Service.
func (c *Client) Upgrade(ctx context.Context, r UpgradeRequest) (Report, error) {
	report, err := post(ctx, c, routeUpgrade, r)
	switch {
	case errors.Is(err, errOlder):
		err = errors.New("the running srptd is of the first release, which cannot hand over; restart it this once, as with `srptd check && systemctl restart srptd`")
	case errors.Is(err, io.EOF):
		err = errors.New("the daemon ended during the upgrade; `srptd status` shows whether the new one has taken over")
	}
	return report, err
}

// Disk implements Service.
func (c *Client) Disk(ctx context.Context, r DiskRequest) (Report, error) {
	return post(ctx, c, routeDisk, r)
}

// Disconnect implements Service.
func (c *Client) Disconnect(ctx context.Context, r DisconnectRequest) (Report, error) {
	return post(ctx, c, routeDisconnect, r)
}

// Unblock implements Service.
func (c *Client) Unblock(ctx context.Context, r UnblockRequest) (Report, error) {
	return post(ctx, c, routeUnblock, r)
}

func post[R request](ctx context.Context, c *Client, route string, r R) (Report, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return Report{}, err
	}
	report, partial, err := call[Report](ctx, c, http.MethodPost, route, body)
	if err != nil {
		return partial, err
	}
	return report, nil
}

// call returns the answer, or an error with the report that came with it.
func call[Answer Status | Report](ctx context.Context, c *Client, method, route string, body []byte) (answer Answer, partial Report, err error) {
	r, err := http.NewRequestWithContext(ctx, method, "http://srptd"+route, bytes.NewReader(body))
	if err != nil {
		return answer, partial, err
	}
	response, err := c.Do(r)
	if err != nil {
		return answer, partial, err
	}
	defer func() { _ = response.Body.Close() }()
	decoder := json.NewDecoder(response.Body)
	if response.StatusCode == http.StatusOK {
		err = decoder.Decode(&answer)
		return answer, partial, err
	}
	var failed failure
	if decoder.Decode(&failed) != nil {
		return answer, partial, fmt.Errorf("the daemon answered %q; %w", response.Status, errOlder)
	}
	if err = errors.New(failed.Error); response.StatusCode == http.StatusBadRequest {
		err = &RejectedError{err}
	}
	return answer, failed.Report, err
}

func (c *Client) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w at %s; start it, or name its socket with --socket; one whose socket was removed serves on until it is restarted, and one that is stopping may still wait for a store", ErrNotRunning, c.socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w %s; use sudo", ErrForbidden, c.socket)
	}
	return fmt.Errorf("cannot talk to srptd at %s: %w", c.socket, err)
}
