package pool

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func listen(t *testing.T) (_ *net.UnixListener, socket string) {
	dir, err := os.MkdirTemp("", "helper") // The test's own folder can be too long for a socket's name.
	must(t, err)
	socket = filepath.Join(dir, "socket")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(listener.Close(), os.RemoveAll(dir))) })
	return listener, socket
}

func serve(t *testing.T, h *Helper, listener *net.UnixListener) (ended chan struct{}) {
	h.User, ended = uint32(os.Getuid()), make(chan struct{})
	go func() {
		defer close(ended)
		if err := h.Serve(t.Context(), listener); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { <-ended })
	return ended
}

func startHelper(t *testing.T, spec Spec, p Pool) (socket string) {
	listener, socket := listen(t)
	serve(t, &Helper{pools: map[Spec]Pool{spec: p}, Configured: func() ([]Spec, error) { return nil, nil }}, listener)
	return socket
}

func TestHelperFollowsTheConfigurationAndAnUpgrade(t *testing.T) {
	_, first := newPool(t, t.TempDir(), Options{})
	_, added := newPool(t, t.TempDir(), Options{})
	_, never := newPool(t, t.TempDir(), Options{})
	var file atomic.Pointer[[]Spec]
	configured := func() ([]Spec, error) {
		if specs := file.Load(); specs != nil {
			return *specs, nil
		}
		return nil, errors.New("half edited")
	}
	listener, socket := listen(t)
	create := func(spec Spec, id ID) error { return Dial(socket, spec, 0).Create(t.Context(), id, 512) }
	memory := filepath.Join(t.TempDir(), "pools")
	var upgraded atomic.Bool
	working, finish := make(chan struct{}, 100), make(chan struct{})
	step := func(string) {
		if upgraded.Load() || file.Load() != nil {
			return
		}
		working <- struct{}{}
		<-finish
	}
	ended := serve(t, &Helper{Configured: configured, Memory: memory, Outdated: upgraded.Load, Options: Options{Step: step}}, listener)

	file.Store(&[]Spec{first})
	must(t, create(first, "a"))
	wantError(t, create(added, "a"), ErrUnavailable, "has no pool")
	file.Store(&[]Spec{first, added})
	must(t, create(added, "a"))

	file.Store(nil)
	slow := make(chan error)
	go func() { slow <- create(first, "b") }()
	<-working
	upgraded.Store(true)
	must(t, create(added, "b"))
	must(t, create(added, "c")) // An outdated helper serves on while it has work.
	close(finish)
	must(t, <-slow)
	<-ended

	go func() { slow <- create(added, "d") }()
	serve(t, &Helper{Configured: configured, Memory: memory}, listener)
	must(t, <-slow)
	wantError(t, create(never, "a"), ErrUnavailable, "half edited")
}

func TestHelperPassesErrorsAndDescriptors(t *testing.T) {
	dir := t.TempDir()
	p, spec := newPool(t, dir, Options{})
	client := Dial(startHelper(t, spec, p), spec, 0)
	must(t, client.Create(t.Context(), "a", 512))
	wantError(t, client.Create(t.Context(), "a", 1024), ErrExists, dir)

	must(t, os.WriteFile(dir+"/srptd.a/srptd.s", []byte("snapshot"), 0o600))
	reader, err := client.Open(t.Context(), Ref{"a", "s"})
	must(t, err)
	defer reader.Close()
	must(t, client.DeleteSnapshot(t.Context(), Ref{"a", "s"}))
	if got, err := io.ReadAll(io.NewSectionReader(reader, 0, reader.Size())); string(got) != "snapshot" {
		t.Errorf("read %q, %v", got, err)
	}
	if _, err := reader.(*fileReader).WriteAt([]byte("x"), 0); err == nil {
		t.Error("the descriptor can write")
	}
}

func TestHelperDoesNothingElse(t *testing.T) {
	p, spec := newPool(t, t.TempDir(), Options{Step: func(step string) { t.Errorf("it would %s", step) }})
	socket := startHelper(t, spec, p)
	_, other := newPool(t, t.TempDir(), Options{})
	wantError(t, Dial(socket, other, 0).Create(t.Context(), "a", 512), ErrUnavailable, "has no pool")
	wantError(t, Dial(socket+".gone", spec, 0).Create(t.Context(), "a", 512), ErrUnavailable, "systemctl start")

	start := `{"Version":1,"Timeout":60000000000,"Pool":"` + spec.String() + `",`
	for request, want := range map[string]string{
		start + `"Operation":"run"}`:                                      "has no operation",
		start + `"Operation":"create","ID":"a","Size":512,"Args":["-f"]}`: "cannot read it",
		start + `"Operation":"create","ID":"../a","Size":512}`:            "the ID",
		start + `"Operation":"create","ID":"a","Size":-512}`:              "the size",
		(start + `"ID":"` + strings.Repeat("a", maxRequest))[:maxRequest]: "cannot read it",
		`{"Version":2,"New":1}`:                                           "version 1",
		"hello":                                                           "cannot read it",
	} {
		conn, err := net.Dial("unix", socket)
		must(t, err)
		_, err = io.WriteString(conn, request)
		must(t, err)
		if got, err := io.ReadAll(conn); !strings.Contains(string(got), want) {
			t.Errorf("%.100s: got %q, %v; want %q", request, got, err, want)
		}
		must(t, conn.Close())
	}
}

// hungPool's List ends only with its context.
type hungPool struct {
	Pool
	began, ended chan struct{}
}

func (h hungPool) List(ctx context.Context) ([]Volume, error) {
	close(h.began)
	<-ctx.Done()
	close(h.ended)
	return nil, ctx.Err()
}

func TestHelperGivesUpWithItsClient(t *testing.T) {
	_, spec := newPool(t, t.TempDir(), Options{})
	p := hungPool{began: make(chan struct{}), ended: make(chan struct{})}
	ctx, giveUp := context.WithCancel(t.Context())
	go func() { <-p.began; giveUp() }()
	_, err := Dial(startHelper(t, spec, p), spec, 24*time.Hour).List(ctx)
	wantError(t, err, context.Canceled, "")
	<-p.ended
}
