package main

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

func TestInterruptedMoveSaysThatItGoesOn(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	c := rest.NewClient(func(r *http.Request) (*http.Response, error) { return nil, r.Context().Err() })
	started := api.DiskOutcome{Disk: api.Disk{Move: &api.Move{State: api.MoveCopying}}}
	if _, err := awaitMove(ctx, c, "a", started, progressBar{}); err == nil || !strings.Contains(err.Error(), "srptd disk move a --cancel") {
		t.Errorf("got %v", err)
	}
}

func TestImportSaysThatTheDaemonHasStopped(t *testing.T) {
	c := rest.NewClient(func(*http.Request) (*http.Response, error) { return nil, &net.OpError{Op: "write", Err: net.ErrClosed} })
	if _, err := c.Import(t.Context(), me, api.Import{Name: "a"}, strings.NewReader("")); err == nil || !strings.Contains(err.Error(), "the daemon stopped") {
		t.Errorf("got %v", err)
	}
}
