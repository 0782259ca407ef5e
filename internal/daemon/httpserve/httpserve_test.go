package httpserve_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/internal/daemon/httpserve"
)

const maxAnswers = 4

// rig is a server on pipes, which have no buffers, with a clock that costs no time.
type rig struct {
	*testing.T
	backlog chan net.Conn
	closed  chan struct{}
	close   func()
	log     *logtest.Hook
}

func (r *rig) Addr() net.Addr { return &net.UnixAddr{} }
func (r *rig) Close() error   { r.close(); return nil }

func (r *rig) Accept() (net.Conn, error) {
	select {
	case conn := <-r.backlog:
		return conn, nil
	case <-r.closed:
		return nil, net.ErrClosed
	}
}

func run(t *testing.T, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, backlog: make(chan net.Conn, 2000), closed: make(chan struct{})}
		r.close = sync.OnceFunc(func() { close(r.closed) })
		mux := http.NewServeMux()
		mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 64<<10)) })
		mux.HandleFunc("/panic", func(http.ResponseWriter, *http.Request) { panic("a bug") })
		mux.HandleFunc("/slow", func(w http.ResponseWriter, request *http.Request) {
			select {
			case <-time.After(time.Hour):
				_, _ = io.Copy(w, request.Body)
			case <-request.Context().Done():
			}
		})
		log, hook := logtest.NewNullLogger()
		r.log = hook
		server := httpserve.Start(r, mux, maxAnswers, log)
		defer server.Close()
		test(r)
	})
}

func (r *rig) dial(request string) net.Conn {
	near, far := net.Pipe()
	r.Cleanup(func() { _ = near.Close() })
	r.backlog <- far
	if request != "" {
		go func() { _, _ = io.WriteString(near, request) }()
	}
	return near
}

func (r *rig) body(conn net.Conn) string {
	r.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		r.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		r.Fatalf("status %d, %v", response.StatusCode, err)
	}
	return string(body)
}

// hungUp relies on a pipe refusing a deadline once its other end is closed.
func hungUp(conn net.Conn) bool { return errors.Is(conn.SetDeadline(time.Time{}), io.ErrClosedPipe) }

const getPage = "GET /page HTTP/1.1\r\nHost: a\r\n\r\n"

var stalls = map[string]struct {
	request string
	crowd   int
}{
	"sends nothing":     {"", 1030},
	"sends half a head": {"GET /page HTTP/1.1\r\n", 1030},
	"sends half a body": {"POST /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\n1", 1030},
	"never reads":       {getPage, 3 * maxAnswers},
}

func TestStalledClientsMakeWayForOthers(t *testing.T) {
	for name, stall := range stalls {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				working := r.dial("POST /slow HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nkept")
				synctest.Wait()
				var crowd []net.Conn
				for range stall.crowd {
					crowd = append(crowd, r.dial(stall.request))
				}
				synctest.Wait()
				begin := time.Now()
				r.body(r.dial(getPage))
				if time.Since(begin) > 6*time.Second {
					r.Errorf("a good client waited for %s", time.Since(begin))
				}
				open := 0
				for _, conn := range crowd {
					if !hungUp(conn) {
						open++
					}
				}
				if open > httpserve.MaxConnections {
					r.Errorf("%d connections are open", open)
				}
				if got := r.body(working); got != "kept" {
					r.Errorf("the request that took an hour got %q", got)
				}
			})
		})
	}
}

func TestAStalledClientIsDroppedThoughThereIsRoom(t *testing.T) {
	for name, stall := range stalls {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				conn := r.dial(stall.request)
				time.Sleep(9 * time.Second)
				early := hungUp(conn)
				time.Sleep(32 * time.Second)
				if early || !hungUp(conn) {
					r.Errorf("dropped after 9 s: %t; after 41 s: %t", early, hungUp(conn))
				}
			})
		})
	}
}

func TestABurstOfGoodClientsIsServedInFull(t *testing.T) {
	run(t, func(r *rig) {
		var clients sync.WaitGroup
		for range 3 * httpserve.MaxConnections {
			clients.Go(func() { r.body(r.dial(getPage)) })
		}
		clients.Wait()
	})
}

func TestTheServersOwnErrorsGoToTheLog(t *testing.T) {
	run(t, func(r *rig) {
		r.dial("GET /panic HTTP/1.1\r\nHost: a\r\n\r\n")
		synctest.Wait()
		entry := r.log.LastEntry()
		if entry == nil || !strings.Contains(entry.Data["error"].(string), "a bug") {
			r.Errorf("the log has %v", entry)
		}
	})
}
