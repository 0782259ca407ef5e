package convert

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/text"
)

// The helper's protocol. A connection carries one run: the client sends a request in one message with
// qemu-img's sockets, and the helper a reply. Closing the connection ends qemu-img.
const protocolVersion = 1

type request struct {
	Version int
	Format  Format
}

type reply struct {
	Output      string `json:",omitzero"`
	Refusal     string `json:",omitzero"`
	Unavailable string `json:",omitzero"`
}

// run runs qemu-img by way of the helper, if there is one.
func run(ctx context.Context, helper string, format Format, sockets []*os.File) (string, error) {
	if helper == "" {
		return runHere(ctx, format, sockets)
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", helper)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ECONNREFUSED) {
		return runHere(ctx, format, sockets)
	}
	var r reply
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		r, err = ask(conn.(*net.UnixConn), format, sockets)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("%w: no answer from its helper (see `journalctl -u 'srptd-convert*'`): %w", ErrUnavailable, err)
	case r.Unavailable != "":
		return "", fmt.Errorf("%w: %s", ErrUnavailable, text.Printable(r.Unavailable))
	case r.Refusal != "":
		return "", refusal(text.Printable(r.Refusal))
	}
	return r.Output, nil
}

func ask(conn *net.UnixConn, format Format, sockets []*os.File) (r reply, _ error) {
	message, err := json.Marshal(request{protocolVersion, format})
	if err != nil {
		return r, err
	}
	var fds []int
	for _, socket := range sockets {
		fds = append(fds, int(socket.Fd()))
	}
	if _, _, err := conn.WriteMsgUnix(message, unix.UnixRights(fds...), nil); err != nil {
		return r, err
	}
	err = json.NewDecoder(io.LimitReader(conn, 8*maxOutput)).Decode(&r)
	return r, err
}

// Serve is the helper: it runs qemu-img once, for the client on conn.
func Serve(ctx context.Context, conn *net.UnixConn) error {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	message, control := make([]byte, 1024), make([]byte, unix.CmsgSpace(2*4))
	n, controlLength, _, _, err := conn.ReadMsgUnix(message, control)
	if err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	sockets := descriptors(control[:controlLength])
	for _, socket := range sockets {
		defer socket.Close()
	}
	go func() {
		_, _ = io.Copy(io.Discard, conn) // It ends when either side closes.
		cancel()
	}()

	var asked request
	var r reply
	switch {
	case json.Unmarshal(message[:n], &asked) != nil || asked.Version != protocolVersion:
		err = errors.New("its helper is of another release; run `srptd upgrade`")
	case !slices.Contains([]Format{QCOW2, VHDX, VMDK}, asked.Format) || len(sockets) == 0:
		err = errors.New("its helper got no known format, or no socket")
	default:
		r.Output, err = runHere(ctx, asked.Format, sockets)
	}
	if ctx.Err() != nil {
		return nil // The client has given up.
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		r.Refusal = string(refused)
	} else if err != nil {
		r.Unavailable = strings.TrimPrefix(err.Error(), ErrUnavailable.Error()+": ")
	}
	return json.NewEncoder(conn).Encode(r)
}

func descriptors(control []byte) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(control)
	for _, m := range messages {
		fds, _ := unix.ParseUnixRights(&m)
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "socket"))
		}
	}
	return files
}
