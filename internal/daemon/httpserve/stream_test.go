package httpserve_test

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"

	"github.com/srptd/srptd/internal/daemon/httpserve"
)

func TestAStreamMayPauseForHoursAmongACrowd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, backlog: make(chan net.Conn, 2000), closed: make(chan struct{})}
		r.close = sync.OnceFunc(func() { close(r.closed) })
		echo := func(w http.ResponseWriter, request *http.Request) {
			body, _ := io.ReadAll(request.Body)
			_, _ = w.Write(body)
		}
		log, _ := logtest.NewNullLogger()
		server := httpserve.StartStreaming(r, http.HandlerFunc(echo), func(r *http.Request) bool { return r.URL.Path == "/stream" }, log)
		defer server.Close()
		pause := func() {
			synctest.Wait()
			for range 2 * httpserve.MaxConnections {
				r.dial("")
			}
			time.Sleep(time.Hour)
		}

		const size = 1 << 20 // more than any other request may have
		conn := r.dial("POST /stream HTTP/1.1\r\nHost: x\r\nContent-Length: 1048576\r\n\r\n")
		pause()
		if _, err := conn.Write(make([]byte, size)); err != nil {
			t.Fatal(err)
		}
		pause()
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer response.Body.Close()
		if n, err := io.Copy(io.Discard, response.Body); n != size || err != nil {
			t.Errorf("got %d bytes, %v", n, err)
		}
	})
}
