package rest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"

	"github.com/srptd/srptd/internal/api"
)

// Client is the api.Service and api.Tokens of a running daemon. It ignores each
// api.Caller, since the daemon finds out for itself who calls.
type Client struct {
	do func(*http.Request) (*http.Response, error)
}

var (
	_ api.Service = (*Client)(nil)
	_ api.Tokens  = (*Client)(nil)
)

// NewClient returns a client that sends its requests by do, such as that of an admin.Client.
func NewClient(do func(*http.Request) (*http.Response, error)) *Client { return &Client{do: do} }

// url fills a route's path and query in.
func (s *spec) url(values params) (address string, err error) {
	address = "http://srptd" + wildcard.ReplaceAllStringFunc(s.path, func(pattern string) string {
		key := strings.Trim(pattern, "{}")
		name := values[key]
		if name == "" || strings.Contains(name, "/") {
			err = api.Invalid.Errorf("%q is not the name of a %s", name, key)
		}
		return strings.ReplaceAll(url.PathEscape(name), ".", "%2E") // "." and ".." stay names.
	})
	query := url.Values{}
	for _, p := range s.query {
		if values[p.name] != "" {
			query.Set(p.name, values[p.name])
		}
	}
	return strings.TrimSuffix(address+"?"+query.Encode(), "?"), err
}

// send returns only a response with status 200, which the caller must close.
func (c *Client) send(ctx context.Context, s *spec, values params, body io.Reader) (*http.Response, error) {
	address, err := s.url(values)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, s.method, address, body)
	if err != nil {
		return nil, err
	}
	if s.isStream() {
		request.Header.Set("TE", "trailers")
	}
	response, err := c.do(request)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed), errors.Is(err, syscall.EPIPE), errors.Is(err, syscall.ECONNRESET):
		return nil, errors.New("the daemon stopped or was upgraded before it answered; give the command again")
	case err != nil:
		return nil, err
	case response.StatusCode == http.StatusOK:
		return response, nil
	}
	defer response.Body.Close()
	var failure api.Error
	if json.NewDecoder(response.Body).Decode(&failure) != nil || failure.Code == "" {
		return nil, fmt.Errorf("the daemon answered %q; it may be older than this command, which `srptd upgrade` mends", response.Status)
	}
	return nil, &failure
}

func decode[Out any](response *http.Response, err error) (Out, error) {
	var out Out
	if err != nil {
		return out, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&out); err != nil {
		return out, fmt.Errorf("cannot read the daemon's answer: %w", err)
	}
	return out, nil
}

func (r route[In, Out]) ask(ctx context.Context, c *Client, values params, in In) (out Out, err error) {
	var body []byte
	if _, bodiless := any(in).(none); !bodiless {
		body, err = json.Marshal(in)
		if err != nil {
			return out, err
		}
	}
	return decode[Out](c.send(ctx, r.spec, values, bytes.NewReader(body))) //nolint:bodyclose // decode closes it.
}

func snapshotParams(s api.SnapshotName) params { return params{"disk": s.Disk, "snapshot": s.Name} }

// Pools implements api.Service.
func (c *Client) Pools(ctx context.Context, _ api.Caller) ([]api.Pool, error) {
	list, err := listPools.ask(ctx, c, nil, none{})
	return list.Pools, err
}

// Disks implements api.Service.
func (c *Client) Disks(ctx context.Context, _ api.Caller) ([]api.Disk, error) {
	list, err := listDisks.ask(ctx, c, nil, none{})
	return list.Disks, err
}

// Disk implements api.Service.
func (c *Client) Disk(ctx context.Context, _ api.Caller, name string) (api.Disk, error) {
	return showDisk.ask(ctx, c, params{"disk": name}, none{})
}

// CreateDisk implements api.Service.
func (c *Client) CreateDisk(ctx context.Context, _ api.Caller, request api.CreateDisk) (api.DiskOutcome, error) {
	return createDisk.ask(ctx, c, nil, request)
}

// ResizeDisk implements api.Service.
func (c *Client) ResizeDisk(ctx context.Context, _ api.Caller, name string, size int64) (api.DiskOutcome, error) {
	return resizeDisk.ask(ctx, c, params{"disk": name}, ResizeDisk{Size: size})
}

// DeleteDisk implements api.Service.
func (c *Client) DeleteDisk(ctx context.Context, _ api.Caller, name string, snapshots bool) (api.Outcome, error) {
	return deleteDisk.ask(ctx, c, params{"disk": name, "snapshots": strconv.FormatBool(snapshots)}, none{})
}

// ForgetGateway implements api.Service.
func (c *Client) ForgetGateway(ctx context.Context, _ api.Caller, pool string, gateway int) (api.Outcome, error) {
	return forgetGateway.ask(ctx, c, params{"pool": pool}, ForgetGateway{Gateway: &gateway})
}

// ForgetDisk implements api.Service.
func (c *Client) ForgetDisk(ctx context.Context, _ api.Caller, name string) (api.Outcome, error) {
	return forgetDisk.ask(ctx, c, params{"disk": name}, none{})
}

// MoveDisk implements api.Service.
func (c *Client) MoveDisk(ctx context.Context, _ api.Caller, name string, request api.MoveDisk) (api.DiskOutcome, error) {
	return moveDisk.ask(ctx, c, params{"disk": name}, request)
}

// CancelMove implements api.Service.
func (c *Client) CancelMove(ctx context.Context, _ api.Caller, name string) (api.Outcome, error) {
	return cancelMove.ask(ctx, c, params{"disk": name}, none{})
}

// Snapshots implements api.Service.
func (c *Client) Snapshots(ctx context.Context, _ api.Caller, disk string) ([]api.Snapshot, error) {
	list, err := listSnapshots.ask(ctx, c, params{"disk": disk}, none{})
	return list.Snapshots, err
}

// CreateSnapshots implements api.Service.
func (c *Client) CreateSnapshots(ctx context.Context, _ api.Caller, request api.CreateSnapshots) (api.SnapshotsOutcome, error) {
	return createSnapshots.ask(ctx, c, nil, request)
}

// DeleteSnapshot implements api.Service.
func (c *Client) DeleteSnapshot(ctx context.Context, _ api.Caller, snapshot api.SnapshotName) (api.Outcome, error) {
	return deleteSnapshot.ask(ctx, c, snapshotParams(snapshot), none{})
}

// Rollback implements api.Service.
func (c *Client) Rollback(ctx context.Context, _ api.Caller, snapshot api.SnapshotName) (api.DiskOutcome, error) {
	return rollback.ask(ctx, c, snapshotParams(snapshot), none{})
}

// Hosts implements api.Service.
func (c *Client) Hosts(ctx context.Context, _ api.Caller) ([]api.Host, error) {
	list, err := listHosts.ask(ctx, c, nil, none{})
	return list.Hosts, err
}

// CreateHost implements api.Service.
func (c *Client) CreateHost(ctx context.Context, _ api.Caller, request api.CreateHost) (api.HostOutcome, error) {
	return createHost.ask(ctx, c, nil, request)
}

// DeleteHost implements api.Service.
func (c *Client) DeleteHost(ctx context.Context, _ api.Caller, name string) (api.Outcome, error) {
	return deleteHost.ask(ctx, c, params{"host": name}, none{})
}

// Map implements api.Service.
func (c *Client) Map(ctx context.Context, _ api.Caller, request api.CreateMap) (api.MapOutcome, error) {
	return createMap.ask(ctx, c, nil, request)
}

// Unmap implements api.Service.
func (c *Client) Unmap(ctx context.Context, _ api.Caller, disk, host string) (api.Outcome, error) {
	return deleteMap.ask(ctx, c, params{"disk": disk, "host": host}, none{})
}

// Tokens implements api.Tokens.
func (c *Client) Tokens(ctx context.Context, _ api.Caller) ([]api.Token, error) {
	list, err := listTokens.ask(ctx, c, nil, none{})
	return list.Tokens, err
}

// CreateToken implements api.Tokens.
func (c *Client) CreateToken(ctx context.Context, _ api.Caller, request api.CreateToken) (api.TokenOutcome, error) {
	return createToken.ask(ctx, c, nil, request)
}

// UpdateToken implements api.Tokens.
func (c *Client) UpdateToken(ctx context.Context, _ api.Caller, name string, grant api.Grant) (api.TokenOutcome, error) {
	return updateToken.ask(ctx, c, params{"token": name}, grant)
}

// RotateToken implements api.Tokens.
func (c *Client) RotateToken(ctx context.Context, _ api.Caller, name string) (api.TokenOutcome, error) {
	return rotateToken.ask(ctx, c, params{"token": name}, none{})
}

// RevokeToken implements api.Tokens.
func (c *Client) RevokeToken(ctx context.Context, _ api.Caller, name string) (api.Outcome, error) {
	return revokeToken.ask(ctx, c, params{"token": name}, none{})
}
