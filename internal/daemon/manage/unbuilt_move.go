package manage

import (
	"context"
	"errors"

	"github.com/srptd/srptd/internal/api"
)

// This file goes once its last method has been built.

var errNoMove = errors.New("not built yet")

func (m *Manager) MoveDisk(context.Context, api.Caller, string, api.MoveDisk) (api.DiskOutcome, error) {
	return api.DiskOutcome{}, errNoMove
}

func (m *Manager) CancelMove(context.Context, api.Caller, string) (api.Outcome, error) {
	return api.Outcome{}, errNoMove
}
