package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
)

// maxRequest is the largest body, in bytes.
const maxRequest = 64 << 10

// Listen makes the socket at path, which only this user can open. It replaces
// one that a dead daemon left.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	listener, err := listen(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("admin socket %s: %w; choose another with --socket or the socket key", path, err)
	}
	return listener, nil
}

func listen(ctx context.Context, path string) (net.Listener, error) {
	if most := len(syscall.RawSockaddrUnix{}.Path) - 1; len(path) > most {
		return nil, fmt.Errorf("the path is longer than %d bytes", most)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return nil, err
	}
	if err := removeStale(ctx, path); err != nil {
		return nil, err
	}
	// The file takes its mode from the socket, so it is never open to others.
	private := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) (err error) {
		controlErr := socket.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) })
		return errors.Join(controlErr, err)
	}}
	return private.Listen(ctx, "unix", path)
}

func removeStale(ctx context.Context, path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("a file that is not a socket is in the way")
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		return errors.Join(errors.New("another srptd is using it"), conn.Close())
	}
	if !errors.Is(err, syscall.ECONNREFUSED) {
		return err
	}
	return os.Remove(path)
}

// Handler serves s.
func Handler(s Service) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+routeStatus, func(w http.ResponseWriter, r *http.Request) {
		if status, err := s.Status(r.Context()); err != nil {
			fail(w, Report{}, err)
		} else {
			answer(w, http.StatusOK, status)
		}
	})
	mux.Handle("POST "+routeReload, action(s.Reload))
	mux.Handle("POST "+routeUpgrade, action(s.Upgrade))
	mux.Handle("POST "+routeDisk, action(s.Disk))
	mux.Handle("POST "+routeDisconnect, action(s.Disconnect))
	mux.Handle("POST "+routeUnblock, action(s.Unblock))
	mux.Handle("POST "+routePromote, action(s.Promote))
	mux.Handle("POST "+routeDemote, action(s.Demote))
	if tracer, ok := s.(Tracer); ok {
		mux.Handle("GET "+routeTrace, serveTrace(tracer))
	}
	return mux
}

func action[R request](perform func(context.Context, R) (Report, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var body R
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&body); err != nil {
			fail(w, Report{}, &RejectedError{fmt.Errorf("the request must be a JSON object of at most %d bytes: %w", maxRequest, err)})
		} else if report, err := perform(r.Context(), body); err != nil {
			fail(w, report, err)
		} else {
			answer(w, http.StatusOK, report)
		}
	}
}

func fail(w http.ResponseWriter, report Report, err error) {
	code := http.StatusInternalServerError
	if _, rejected := errors.AsType[*RejectedError](err); rejected {
		code = http.StatusBadRequest
	}
	answer(w, code, failure{Report: report, Error: err.Error()})
}

func answer[Body Status | Report | failure](w http.ResponseWriter, code int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has gone.
}
