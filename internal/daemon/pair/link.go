package pair

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxRequest holds the largest reservation document, and maxAnswer the picture of the largest configuration.
	maxRequest, maxAnswer = 4 << 20, 64 << 20
	// maxProposals is how many a standby has on their way at once.
	maxProposals = 16

	// newsPause is the longest that a question waits for news, and so the beat of the link.
	newsPause = time.Second
	// silence is how long a machine may take to answer before it counts as unreachable.
	silence = 4 * time.Second
	// transferWait is for all of an answer.
	transferWait = 30 * time.Second
)

// Dial connects to the other machine, as net.Dialer.DialContext does.
type Dial func(ctx context.Context, network, address string) (net.Conn, error)

// caller makes requests of the other machine.
type caller struct {
	other     netip.AddrPort
	transport *http.Transport
}

func newCaller(other netip.AddrPort, secure *tls.Config, dial Dial) caller {
	bounded := func(ctx context.Context, network, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, silence)
		defer cancel()
		return dial(ctx, network, address)
	}
	return caller{other, &http.Transport{
		DialContext: bounded, TLSClientConfig: secure, TLSHandshakeTimeout: silence, ResponseHeaderTimeout: silence,
		MaxConnsPerHost: maxProposals, MaxResponseHeaderBytes: 16 << 10, IdleConnTimeout: time.Minute, DisableCompression: true,
	}}
}

var errNotUnderstood = errors.New("its message cannot be used")

func (c caller) call(ctx context.Context, route string, request, answer message) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	target := url.URL{Scheme: "https", Host: c.other.String(), Path: route}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, target.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := c.transport.RoundTrip(r)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%w: HTTP status %d; it may run a release with another link format", errNotUnderstood, response.StatusCode)
	}
	return decode(io.LimitReader(response.Body, maxAnswer), answer)
}

func decode(from io.Reader, into message) error {
	data, err := io.ReadAll(from)
	if err != nil {
		return err
	}
	if err = json.Unmarshal(data, into); err == nil {
		err = into.validate()
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotUnderstood, err)
	}
	return nil
}

// handler serves one route.
func handler[Request any, P interface {
	*Request
	message
}](answer func(context.Context, P) message) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request := P(new(Request))
		if err := decode(r.Body, request); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		_ = json.NewEncoder(w).Encode(answer(r.Context(), request)) // It fails only if the other machine has gone.
	}
}

// listen finds out which end of the link this machine is, and listens there. It was last at known, which may be zero.
func listen(ends []netip.AddrPort, known netip.AddrPort) (*net.TCPListener, netip.AddrPort, error) {
	own, err := ownEnds(ends)
	if err != nil {
		return nil, known, err
	}
	// A cable to a machine that is off has no carrier, and then perhaps no address.
	if slices.Contains(own, known) || len(own) == 0 && slices.Contains(ends, known) {
		own = []netip.AddrPort{known}
	}
	absent := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(controlErr, err)
	}}
	err = fmt.Errorf("neither %s nor %s is an address of this machine; correct machines in [pair]", ends[0].Addr(), ends[1].Addr())
	for _, end := range own {
		var listener net.Listener
		listener, err = absent.Listen(context.Background(), "tcp", end.String())
		if err == nil {
			return listener.(*net.TCPListener), end, nil
		}
	}
	return nil, known, fmt.Errorf("cannot listen for the other machine of the pair: %w", err)
}

// ownEnds returns the ends of a link whose addresses this machine has.
func ownEnds(ends []netip.AddrPort) ([]netip.AddrPort, error) {
	addresses, err := net.InterfaceAddrs()
	return slices.DeleteFunc(slices.Clone(ends), func(end netip.AddrPort) bool {
		return !end.Addr().IsLoopback() && !slices.ContainsFunc(addresses, func(a net.Addr) bool {
			network, ok := a.(*net.IPNet)
			return ok && network.IP.Equal(end.Addr().AsSlice())
		})
	}), err
}
