package main

import (
	"io"
	"strings"
	"testing"
)

func TestImportWordsABadPort(t *testing.T) {
	cmd := newImportCommand()
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	cmd.SetArgs([]string{"--port", "70000", "scst.conf"})
	if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), "at most 65535") {
		t.Errorf("got %v", err)
	}
}
