package rest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/daemon/httpserve"
	"github.com/srptd/srptd/internal/testing/fakeapi"
)

var monday = api.SnapshotName{Disk: "db", Name: "monday"}

type socket struct {
	*Client
	path   string
	server *http.Server
}

func onSocket(t *testing.T, work func(ctx context.Context, to io.Writer, from io.Reader) error) socket {
	dir, err := os.MkdirTemp("", "srptd") //nolint:usetesting // A test's own directory can be too long for a socket.
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "admin.sock")
	listener, err := admin.Listen(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	routes := serverOf(&fakeapi.Service{Stream: work})
	log, _ := logtest.NewNullLogger()
	server := httpserve.StartStreaming(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { routes.Serve(w, r, root) }), routes.IsStream, log)
	t.Cleanup(func() { _, _ = server.Close(), os.RemoveAll(dir) })
	return socket{NewClient(admin.NewClient(path).Do), path, server}
}

func TestAFailedExportNeverLooksWhole(t *testing.T) {
	for _, size := range []int{0, 10, 1 << 20} {
		for _, failure := range []error{nil, api.Unavailable.Errorf("the pool\nhas gone%s", strings.Repeat("é", 4000))} {
			data := bytes.Repeat([]byte{7}, size)
			s := onSocket(t, func(_ context.Context, to io.Writer, _ io.Reader) error {
				if size > 0 {
					_, _ = to.Write(data)
				}
				return failure
			})
			var got bytes.Buffer
			err := s.Export(t.Context(), root, monday, "", &got)
			if failure == nil && (err != nil || !bytes.Equal(got.Bytes(), data)) {
				t.Errorf("%d bytes arrive as %d, %v", size, got.Len(), err)
			}
			if failure != nil && (err == nil || ErrorOf(err).Code != api.Unavailable || !strings.Contains(err.Error(), "the pool\nhas gone")) {
				t.Errorf("a failure after %d bytes arrives as %.100v", size, err)
			}
			curl := func(version string) ([]byte, error) {
				return exec.CommandContext(t.Context(), "curl", "-qfsS", "--noproxy", "*", version, "--unix-socket", s.path, "http://srptd/v1/snapshots/db/monday/export").Output()
			}
			if out, err := curl("--http1.1"); (err == nil) != (failure == nil) || err == nil && !bytes.Equal(out, data) {
				t.Errorf("of %d bytes and %.20v, curl gets %d and %v", size, failure, len(out), err)
			}
			if _, err := curl("--http1.0"); err == nil {
				t.Error("HTTP/1.0 is served")
			}
		}
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(data []byte) (int, error) { return f(data) }

func endless(_ context.Context, to io.Writer, _ io.Reader) (err error) {
	for err == nil {
		_, err = to.Write(make([]byte, 64<<10))
	}
	return err
}

func TestAnExportFailsIfEitherEndDoes(t *testing.T) {
	s, full := onSocket(t, endless), errors.New("no space left")
	if err := s.Export(t.Context(), root, monday, "", writerFunc(func([]byte) (int, error) { return 0, full })); !errors.Is(err, full) {
		t.Errorf("a full destination gives %v", err)
	}
	err := s.Export(t.Context(), root, monday, "", writerFunc(func(data []byte) (int, error) {
		_ = s.server.Close()
		return len(data), nil
	}))
	if err == nil || !strings.Contains(err.Error(), "incomplete") {
		t.Errorf("a daemon that stops gives %v", err)
	}
}

type zeros struct{}

func (zeros) Read(data []byte) (int, error) { clear(data); return len(data), nil }

type broken struct{}

func (broken) Read([]byte) (int, error) { return 0, net.ErrClosed }

func TestAnImportArrivesWholeOrAsAnError(t *testing.T) {
	const size = 5 << 20
	results := make(chan error, 1)
	s := onSocket(t, func(_ context.Context, _ io.Writer, from io.Reader) error {
		n, err := io.Copy(io.Discard, from)
		if err == nil && n != size {
			t.Errorf("%d bytes look whole", n)
		}
		results <- err
		return err
	})
	if _, err := s.Import(t.Context(), root, api.Import{Name: "db"}, io.LimitReader(zeros{}, size)); errors.Join(err, <-results) != nil {
		t.Errorf("got %v", err)
	}
	if _, err := s.Import(t.Context(), root, api.Import{Name: "db"}, io.MultiReader(io.LimitReader(zeros{}, 1<<20), broken{})); err == nil || <-results == nil {
		t.Errorf("a source that fails gives %v", err)
	}
}

func TestARefusalReachesAClientThatIsStillSending(t *testing.T) {
	s := onSocket(t, func(context.Context, io.Writer, io.Reader) error { return api.Conflict.Errorf("it is mapped") })
	for range 20 {
		if _, err := s.Import(t.Context(), root, api.Import{Name: "db"}, zeros{}); err == nil || err.Error() != "it is mapped" {
			t.Fatalf("got %v", err)
		}
	}
}

func TestStreamsLeaveRoomForOtherRequests(t *testing.T) {
	var running, clients sync.WaitGroup
	running.Add(MaxStreams)
	s := onSocket(t, func(ctx context.Context, _ io.Writer, _ io.Reader) error {
		running.Done()
		<-ctx.Done()
		return ctx.Err()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer clients.Wait()
	defer cancel()
	for range MaxStreams {
		clients.Go(func() { _ = s.Export(ctx, root, monday, "", io.Discard) })
	}
	running.Wait()
	if err := s.Export(ctx, root, monday, "", io.Discard); err == nil || ErrorOf(err).Code != api.Unavailable {
		t.Errorf("one more gives %v", err)
	}
	if _, err := s.Disks(ctx, root); err != nil {
		t.Error(err)
	}
}
