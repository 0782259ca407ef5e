package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/srptd/srptd/internal/admin"
)

type timedWriter interface {
	io.Writer
	SetWriteDeadline(time.Time) error
}

// fill writes until w takes no more.
func fill(t *testing.T, w timedWriter, message string) {
	t.Helper()
	for {
		must(t, w.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
		_, err := io.WriteString(w, message)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		must(t, err)
	}
}

func fullPipe(t *testing.T) (r, w *os.File) {
	t.Helper()
	r, w, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _ = r.Close(), w.Close() })
	fill(t, w, strings.Repeat("\n", 4096))
	return r, w
}

func TestAFullPipeHoldsNothingUp(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	_, w := fullPipe(t)
	p.Stdout, p.Stderr = w, w
	p.start()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	_, err := admin.NewClient(p.socket).Reload(ctx, admin.ReloadRequest{})
	must(t, err)
	p.stop()
}

func TestAFailedStartExitsThoughItsPipeIsFull(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	must(t, os.WriteFile(p.socket, nil, 0o600))
	_, p.Stderr = fullPipe(t)
	must(t, p.Start())
	if code := p.wait(); code != int(exitFailure) {
		t.Errorf("it exited with %d", code)
	}
}

func TestAReaderThatComesLateGetsTheLastWords(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	r, w := fullPipe(t)
	p.Stderr = w
	p.start()
	must(t, errors.Join(w.Close(), p.Process.Signal(syscall.SIGTERM)))
	time.Sleep(200 * time.Millisecond)
	log, err := io.ReadAll(r)
	must(t, err)
	if !strings.Contains(string(log), "msg=stopping") || p.wait() != 0 {
		t.Errorf("the log is:\n%s", strings.TrimSpace(string(log)))
	}
}

func TestAFullNotifySocketHoldsNothingUp(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	address := &net.UnixAddr{Net: "unixgram", Name: filepath.Join(p.dir, "notify")}
	systemd, err := net.ListenUnixgram(address.Net, address)
	must(t, err)
	defer systemd.Close()
	// The queue is counted in messages, but one sender is held to a number of bytes as well.
	for range 4 {
		other, err := net.DialUnix(address.Net, nil, address)
		must(t, err)
		defer other.Close()
		fill(t, other, "x")
	}
	p.Env = append(p.Env, "NOTIFY_SOCKET="+address.Name)
	p.start()
	p.stop()
}

func (p *process) scrape() {
	p.t.Helper()
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + p.metrics + "/metrics")
	must(p.t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil || !strings.Contains(string(page), "\nsrptd_problems ") {
		p.t.Fatalf("status %d, %v: %s", response.StatusCode, err, page)
	}
}

func (p *process) dial(network, address string) net.Conn {
	p.t.Helper()
	conn, err := net.Dial(network, address)
	must(p.t, err)
	p.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestMetricsClientsThatStopReadingKeepNobodyOut(t *testing.T) {
	t.Parallel()
	p := newProcess(t)
	p.start()
	for range 4 {
		conn := p.dial("tcp", p.metrics).(*net.TCPConn)
		must(t, conn.SetReadBuffer(4096))
		// Their answers are more than the kernel will hold.
		_, err := io.WriteString(conn, strings.Repeat("GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n", 400))
		must(t, err)
	}
	for range 10 {
		time.Sleep(100 * time.Millisecond)
		p.scrape()
	}
	p.stop()
}

func TestIdleClientsDoNotUseUpTheDescriptors(t *testing.T) {
	t.Parallel()
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			t.Parallel()
			p := newProcess(t)
			p.start()
			for range 1030 {
				// After an answer, a connection may stay open for minutes.
				_, err := io.WriteString(p.dial(network, map[string]string{"tcp": p.metrics, "unix": p.socket}[network]), "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
				must(t, err)
			}
			p.scrape()
			must(t, p.status(patience))
			p.stop()
		})
	}
}
