package pool

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func startHelper(t *testing.T, spec Spec, p Pool) (socket string) {
	dir, err := os.MkdirTemp("", "helper") // The test's own folder can be too long for a socket's name.
	must(t, err)
	socket = filepath.Join(dir, "socket")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	must(t, err)
	ended := make(chan error)
	go func() { ended <- Serve(t.Context(), listener, uint32(os.Getuid()), map[Spec]Pool{spec: p}) }()
	t.Cleanup(func() {
		must(t, <-ended)
		must(t, os.RemoveAll(dir))
	})
	return socket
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
	wantError(t, Dial(socket+".gone", spec, 0).Create(t.Context(), "a", 512), ErrUnavailable, "no answer")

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
